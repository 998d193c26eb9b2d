"""The command `tensorscript show`, which prints a program, an archive or an ONNX model.

The compiler is imported inside the functions that use it, so that listing an archive is quick.
"""

import argparse
import json
import os
from typing import TYPE_CHECKING, Any

import tensorscript as ts
from tensorscript.archive.contents import MethodContents
from tensorscript.archive.reader import read_archive
from tensorscript.cli import programs
from tensorscript.cli.archives import method_named
from tensorscript.cli.failures import UsageError
from tensorscript.runtime.targets import best_build

if TYPE_CHECKING:
    from tensorscript.graphs.graph import Graph

SUMMARY = "print a program's graph, code, schema or kernels, or list an archive"
EPILOG = f"""\
examples:
  tensorscript show model.tsa --json
  tensorscript show model.tsa --kernels
  tensorscript show model.onnx
  tensorscript show solver.py:solve --input 'float64[n,n]' --input 1e-6
  tensorscript show model.py:net --examples calls --svg > net.svg

{programs.HELP}"""

_VIEWS = {
    "graph": "the IR; the default for a program",
    "code": "Python source printed from the graph",
    "schema": "the typed signature",
    "kernels": "the kernels and the host code that the graph compiles to",
    "dot": "a drawing of the graph, for Graphviz",
    "svg": "a drawing of the graph, as SVG",
    "json": "the listing of an archive, as JSON",
}


def configure(parser: argparse.ArgumentParser) -> None:
    programs.configure(parser, archives=True)
    views = parser.add_mutually_exclusive_group()
    for view, meaning in _VIEWS.items():
        views.add_argument(f"--{view}", action="store_const", dest="view", const=view, help=meaning)
    parser.add_argument("--method", metavar="NAME", help="which method to show")
    parser.add_argument(
        "-p", "--passes", metavar="PIPELINE", help="replaces the default pipeline; '' runs none"
    )


def execute(options: argparse.Namespace) -> int:
    if options.program.lower().endswith(".onnx"):
        print(_model_text(options))
    elif not programs.names_archive(options):
        if options.view == "json":
            raise UsageError("--json is for archives")
        print(_view_of(_program_graph(options), options.view or "graph"))
    elif options.passes is not None:
        raise UsageError("--passes is for programs: an archive's graphs are already optimised")
    elif options.view in (None, "json"):
        listing = _listing(options.program)
        print(json.dumps(listing, indent=2) if options.view else _listing_text(listing))
    else:
        method = method_named(read_archive(options.program, mmap=True).methods, options.method)
        print(
            method.signature
            if options.view == "schema"
            else _view_of(_graph_of(method), options.view)
        )
    return 0


def _model_text(options: argparse.Namespace) -> str:
    if options.view or options.method or options.passes or options.examples or options.input:
        raise UsageError("an ONNX model is shown with no options")
    from tensorscript.export.onnx.printing import model_text

    return model_text(options.program)


def _program_graph(options: argparse.Namespace) -> "Graph":
    from tensorscript.driver.capture import graph_of
    from tensorscript.passes.pipeline import optimize

    subject = programs.subject_of(options, method=options.method)
    graph = graph_of(subject.program, subject.examples, subject.dynamic)
    optimize(graph, options.passes)
    return ts.Graph.of(graph)


def _graph_of(method: MethodContents) -> "Graph":
    """It has no state, since making that would make objects that the archive names."""
    from tensorscript.driver.build import parse_method

    return ts.Graph.of(parse_method(method))


def _view_of(graph: "Graph", view: str) -> str:
    if view == "kernels":
        from tensorscript.backends.cpu.compiler import kernel_text

        return kernel_text(graph)
    if view == "code":
        return graph.code.rstrip()
    if view in ("dot", "svg"):
        return (graph.to_dot() if view == "dot" else graph.to_svg()).rstrip()
    return str(graph.schema if view == "schema" else graph).rstrip()


def _listing(path: str) -> dict[str, Any]:
    contents = read_archive(path, mmap=True)
    state = next(iter(contents.methods.values())).signature.state
    return {
        "kind": "compiled" if contents.script is None else "script",
        "bytes": os.path.getsize(path),
        "methods": {name: _method_listing(method) for name, method in contents.methods.items()},
        "state": {key: str(spec) for key, spec in zip(state.keys, state.fields, strict=True)},
        "extra_files": {name: len(data) for name, data in contents.extra_files.items()},
    }


def _method_listing(method: MethodContents) -> dict[str, Any]:
    chosen = best_build(method.builds)
    return {
        "signature": str(method.signature),
        "weights": len(method.weights),
        "weight_bytes": sum(weight.source.nbytes for weight in method.weights.values()),
        "targets": [
            {
                "target": build.code.target,
                "backend": build.backend,
                "code_bytes": len(build.code.object_code),
                "chosen": build is chosen,
            }
            for build in method.builds
        ],
    }


def _listing_text(listing: dict[str, Any]) -> str:
    lines = [f"{listing['kind']} archive of {listing['bytes']:,} bytes"]
    for name, method in listing["methods"].items():
        lines.append(f"method {name}: {method['signature']}")
        lines.append(f"  {method['weights']} weights, {method['weight_bytes']:,} bytes")
        for build in method["targets"]:
            mark = ", chosen on this machine" if build["chosen"] else ""
            code = f"{build['code_bytes']:,} bytes of {build['backend']} code"
            lines.append(f"  target {build['target']}: {code}{mark}")
    lines += [f"state {key}: {spec}" for key, spec in listing["state"].items()]
    lines += [f"extra file {name}: {size:,} bytes" for name, size in listing["extra_files"].items()]
    return "\n".join(lines)
