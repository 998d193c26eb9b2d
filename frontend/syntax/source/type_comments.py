"""A function's `# type: (...) -> ...` comment, read as annotations."""

import ast
import contextlib
import inspect
import sys
import types
import typing
from collections.abc import Callable

from tensorscript.frontend.syntax.source.definitions import Definition, definition_of
from tensorscript.ir.errors import CompileError, SourcePlace
from tensorscript.ir.signature.annotations import annotations_of


def _refusal(definition: Definition, reason: str) -> CompileError:
    node = definition.node
    place = SourcePlace(definition.file, node.lineno, node.col_offset, definition.name)
    return CompileError(
        f"the type comment of {definition.name} {reason}", "Correct or remove it.", [place]
    )


def commented_types(definition: Definition) -> dict[str, ast.expr]:
    """The comment's type for each parameter. One that contradicts the signature is refused."""
    node = definition.node
    if not isinstance(node, ast.FunctionDef) or not node.type_comment:
        return {}
    try:
        comment = ast.parse(node.type_comment, mode="func_type")
    except SyntaxError:
        raise _refusal(definition, "does not have the form (types) -> type") from None
    assert isinstance(comment, ast.FunctionType)
    names, listed = definition.parameters, comment.argtypes
    if [ast.unparse(found) for found in listed] == ["..."]:
        return {}
    if definition.class_name and len(listed) == len(names) - 1:
        names = names[1:]
    if len(listed) != len(names):
        raise _refusal(definition, f"has {len(listed)} types for {len(names)} parameters")
    found = dict(zip(names, listed, strict=True))
    annotated = {a.arg: a.annotation for a in ast.walk(node.args) if isinstance(a, ast.arg)}
    for name, said in [*found.items(), ("the result", comment.returns)]:
        written = node.returns if name == "the result" else annotated[name]
        if written is not None and _spelling(written) != _spelling(said):
            both = f"{ast.unparse(said)}, but the signature says {ast.unparse(written)}"
            raise _refusal(definition, f"says that {name} is {both}")
    return found


def _spelling(annotation: ast.expr) -> str:
    """`List[torch.Tensor]` and `"list[Tensor]"` are the same type."""
    text = ast.unparse(annotation).lower()
    for noise in ("torch.", "typing.", "'", " "):
        text = text.replace(noise, "")
    return text


def type_hints(function: Callable[..., object]) -> dict[str, object]:
    """The annotations that can be evaluated, from the signature and from a type comment."""
    function = inspect.unwrap(getattr(function, "__func__", function))
    if not isinstance(function, types.FunctionType):
        return {}
    written = annotations_of(function)
    with contextlib.suppress(CompileError):
        comments = commented_types(definition_of(function))
        written = {name: ast.unparse(found) for name, found in comments.items()} | written
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    names = {**vars(typing), "Tensor": tensor, **function.__globals__}
    hints = {}
    for name, annotation in written.items():
        holder = types.SimpleNamespace(__annotations__={name: annotation})
        with contextlib.suppress(NameError, TypeError, AttributeError, SyntaxError):
            hints[name] = typing.get_type_hints(holder, names)[name]
    return hints
