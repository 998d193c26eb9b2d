"""Times tensorscript beside its peers, and writes the results into docs/reference/performance.md.

    python benchmarks/speed.py                          everything
    python benchmarks/speed.py --resume                 what an interrupted run left out
    python benchmarks/speed.py nms dtw --runners eager,tensorscript
    python benchmarks/speed.py --runners none           only write the page again

The README gets the headline of that page. Each result is saved when it comes, over the earlier
one of the same workload and runner.
It needs Linux and the `bench` extra, and downloads three models' weights from Hugging Face.
"""

import argparse
import json
import os
from pathlib import Path

from suite import jobs, page
from suite.runners import RUNNERS, WORKLOADS, takes

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/reference/performance.md"


def _options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    known = [jobs.OVERHEADS, *RUNNERS]
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(WORKLOADS)}")
    parser.add_argument("--runners", default=",".join(known), help="default: %(default)s")
    parser.add_argument("--resume", action="store_true", help="keep the results that are saved")
    parser.add_argument("--seconds", type=float, default=1, help="of calls for each result")
    parser.add_argument("--limit", type=float, default=120, help="seconds to get each result")
    parser.add_argument("--results", type=Path, default=ROOT / "build" / "speed.json")
    parser.add_argument("--page", type=Path, default=PAGE)
    options = parser.parse_args()
    options.runners = [name for name in options.runners.split(",") if name != "none"]
    unknown = (set(options.workloads) - WORKLOADS.keys()) | (set(options.runners) - set(known))
    if unknown:
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    if not (options.page.is_file() and page.has_markers(options.page)):
        parser.error(f"{options.page} must hold {page.START} and then {page.END}")
    return options


def main():
    options = _options()
    os.environ.pop("OMP_WAIT_POLICY", None)  # the peers run as they do by default
    os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "TENSORSCRIPT_CACHE_MB": "0"}
    results = json.loads(options.results.read_bytes()) if options.results.exists() else {}
    for runner in options.runners:
        saved = results.setdefault(runner, {})
        names = jobs.OVERHEAD_NAMES
        if runner != jobs.OVERHEADS:
            names = [name for name in options.workloads or WORKLOADS if takes(runner, name)]
        names = [name for name in names if not (options.resume and name in saved)]
        for name, result in jobs.run(runner, names, options.seconds, options.limit):
            saved[name] = result
            results |= page.describe_machine()
            page.save_results(results, options.results)
            print(f"{runner:13} {name:16} {json.dumps(result)}", flush=True)
    if "machine" in results:
        page.write(results, options.page)
        if options.page.resolve() == PAGE.resolve():
            page.write_headline(results, ROOT / "README.md")
        print(f"wrote {options.page}")


if __name__ == "__main__":
    main()
