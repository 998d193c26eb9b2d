"""Races SmolLM2-135M against llama.cpp at each precision, and writes docs/guide/serving.md's table.

    pip install gguf && pip install --no-binary llama-cpp-python llama-cpp-python
    python benchmarks/serving.py [PRECISION ...]

llama.cpp must be built on this machine, since a ready-made build may lack its vector instructions.
It needs Linux and `transformers`, and downloads the model from Hugging Face.
"""

import argparse
import importlib
import json
import multiprocessing
import pydoc_data.topics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from decoding import peaks
from decoding.decoder import LANGUAGE_MODEL, Decoder
from suite import memory, page

import tensorscript as ts

ROOT = Path(__file__).parents[1]
START = "<!-- results: written by benchmarks/serving.py -->"
PROMPT, STEPS = 128, 64
PRECISIONS = ("float32", "bfloat16", "int8", "int4")
OURS, PEER = "tensorscript", "llama.cpp"


def _rate(decode, *args):
    times = []
    for _ in range(5):
        start = time.perf_counter()
        decode(*args)
        times.append(time.perf_counter() - start)
    return sum(map(len, args)) / min(times)


def _serve(runner, path, tokens, wanted):
    """One file's figures, in a process of its own."""
    load = ts.load if runner == OURS else importlib.import_module("decoding.llama").load
    tokens, wanted, before = torch.tensor(tokens), torch.tensor(wanted), memory.resident_megabytes()
    decode = load(path)
    prompt = _rate(decode, tokens[:PROMPT], tokens[:0])
    resident = memory.resident_megabytes() - before
    steps = _rate(decode, tokens[:1], tokens[1:STEPS])
    gap = wanted - decode(tokens[:PROMPT], tokens[PROMPT:]).log_softmax(1)
    lost = max(float((wanted.exp() * gap).sum(1).mean()), 0)
    size = path.stat().st_size / 1e6
    return {"prompt": prompt, "steps": steps, "file": size, "memory": resident, "lost": lost}


@torch.no_grad()
def _measure(precisions):
    library = importlib.import_module("transformers")
    model = library.AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype=torch.float32).eval()
    text = " ".join(pydoc_data.topics.topics["objects"].split())
    tokens = torch.tensor(
        library.AutoTokenizer.from_pretrained(LANGUAGE_MODEL).encode(text)[: 3 * PROMPT]
    )
    wanted = model(tokens[None]).logits[0, PROMPT - 1 :].log_softmax(1)
    examples = [(tokens[:5], tokens[5:8]), (tokens[:3], tokens[3:5])]
    products = PROMPT * sum(it.numel() for it in model.model.layers.parameters())
    for precision in precisions:
        found = {}
        with tempfile.TemporaryDirectory() as folder:
            paths = {OURS: Path(folder, "model.tsa"), PEER: Path(folder, "model.gguf")}
            ts.compile(Decoder(model), examples, precision=precision).save(paths[OURS])
            importlib.import_module("decoding.llama").write(model, precision, paths[PEER])
            for runner, path in paths.items():
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    job = pool.submit(_serve, runner, path, tokens.numpy(), wanted.numpy())
                    found[runner] = job.result()
        ours = found[OURS]
        ours["arithmetic"] = ours["prompt"] / PROMPT * products / peaks.products_a_second(precision)
        ours["bandwidth"] = ours["steps"] * ours["file"] * 1e6 / peaks.bytes_a_second()
        yield precision, found


def _section(results):
    header = ["Precision", "Runner", "Prompt, tokens/s", "Steps/s", "File, MB", "Memory, MB", "KL"]
    rows, shares = [], []
    for precision in (it for it in PRECISIONS if it in results):
        for runner, it in results[precision].items():
            figures = (page.figure(it[key]) for key in ("prompt", "steps", "file", "memory"))
            rows.append([precision, runner, *figures, f"{it['lost']:.4f}"])
        ours = results[precision][OURS]
        shares.append([precision, f"{ours['arithmetic']:.0%}", f"{ours['bandwidth']:.0%}"])
    return [
        f"SmolLM2-135M, on {results['machine'].partition(';')[0]}:",
        page.table(header, rows),
        "Our shares of the machine's limits:",
        page.table(["Precision", "Arithmetic, in a prompt", "Memory bandwidth, in a step"], shares),
    ]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("precisions", nargs="*", help=f"of {', '.join(PRECISIONS)}; default: all")
    parser.add_argument("--results", type=Path, default=ROOT / "build/serving.json")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/guide/serving.md")
    options = parser.parse_args()
    if unknown := set(options.precisions) - {*PRECISIONS}:
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    results = json.loads(options.results.read_bytes()) if options.results.exists() else {}
    for precision, found in _measure(options.precisions or PRECISIONS):
        results |= {precision: found} | page.describe_machine()
        page.save_results(results, options.results)
    print("\n\n".join(section := _section(results)))
    page.write_between_markers(options.page, section, START)


if __name__ == "__main__":
    main()
