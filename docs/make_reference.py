"""Writes docs/operators.md from the operators' definitions: python docs/make_reference.py"""

import dataclasses
import inspect
import typing
from pathlib import Path

from refops import ops
from refops.ops.core.operator import operands_of

HEAD = """# Operators

`python docs/make_reference.py` makes this page from the definitions.

An operator is built from keyword fields, and called on its operands: `ops.Mean(axis=(1, 2))(x, to=encoding)`.
A field with no `=` is required, and an operand in brackets is optional.
Axes may be negative. Spatial tuples run outermost first, and `padding` is one (before, after) pair for each.
[Tensors and workloads](workloads.md) says what `to` defaults to.
"""


def operators():
    kinds = (kind for kind in vars(ops).values() if inspect.isclass(kind) and issubclass(kind, ops.Operator))
    return sorted((kind for kind in kinds if kind not in (ops.Operator, ops.Mover)), key=lambda kind: kind.__name__)


def field_text(field, hint):
    text = f"`{field.name}`" if field.default is dataclasses.MISSING else f"`{field.name}={field.default!r}`"
    return f"{text} ({', '.join(typing.get_args(hint))})" if typing.get_origin(hint) is typing.Literal else text


def operand_text(kind, operand):
    if operand.kind is operand.VAR_KEYWORD:
        return f"and by keyword {', '.join(kind.keywords)}"
    if operand.kind is operand.VAR_POSITIONAL:
        return f"{operand.name}, ..."
    return operand.name if operand.default is operand.empty else f"[{operand.name}]"


def section(kind):
    hints, summary = typing.get_type_hints(kind), inspect.getdoc(kind).partition("\n\n>>>")[0]
    facts = {
        "Fields": ", ".join(field_text(field, hints[field.name]) for field in dataclasses.fields(kind)),
        "Operands": ", ".join(operand_text(kind, operand) for operand in operands_of(kind)),
        "Results": kind.results if kind.results != "y" else "",
        "Arm NN workloads": kind.armnn,
    }
    lines = "".join(f"- {label}: {text}\n" for label, text in facts.items() if text)
    return f"## {kind.__name__}\n\n{summary}\n\n{lines}"


def page():
    contents = ", ".join(f"[{kind.__name__}](#{kind.__name__.lower()})" for kind in operators())
    return "\n".join([HEAD, f"{contents}\n", *map(section, operators())])


if __name__ == "__main__":
    Path(__file__).with_name("operators.md").write_text(page(), encoding="utf-8")
