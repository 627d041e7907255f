"""The settings reference, as Markdown made from the model."""

import ast
import inspect
import json
import textwrap
from collections.abc import Iterator
from itertools import pairwise

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from covey_node.settings.shapes import Kind, Shape, described, shape_of


def reference_markdown(model: type[BaseModel]) -> str:
    """A `##` heading and a table for each section."""
    return "\n\n".join(_blocks(shape_of(model), "")) + "\n"


def _blocks(section: Shape, prefix: str) -> Iterator[str]:
    inner = {name: s for name, s in section.fields.items() if s.kind is Kind.SECTION or s.holds_sections}
    texts = dict(_descriptions(section.model)) if section.model else {}
    rows = [_row(name, shape, texts.get(name, "")) for name, shape in section.fields.items() if name not in inner]
    if rows:
        yield "\n".join(["| Key | Type | Default | Description |", "|---|---|---|---|", *rows])
    for name, shape in inner.items():
        key = prefix + name + (".NAME" if shape.kind is Kind.TABLE else "")
        yield f"## `[[{key}]]`" if shape.kind is Kind.LIST else f"## `[{key}]`"
        if description := texts.get(name):
            yield description
        yield from _blocks(shape.item or shape, f"{key}.")


def _row(name: str, shape: Shape, description: str) -> str:
    cells = (f"`{name}`", described(shape), _default(shape.info), description)
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _descriptions(model: type[BaseModel]) -> Iterator[tuple[str, str]]:
    """The docstring under each key. pydantic can collect these too, but every node would pay for it as it starts."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(model))).body
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                yield model.model_fields[name].alias or name, " ".join(text.split())


def _default(info: FieldInfo | None) -> str:
    if info is None or info.is_required():
        return "required"
    value = to_jsonable_python(info.get_default(call_default_factory=True, validated_data={}))
    # Text from a factory, such as the host's name, would make the page differ between machines.
    if info.default_factory and not isinstance(value, list | dict):
        return "automatic"
    return "not set" if value is None else f"`{json.dumps(value, ensure_ascii=False)}`"
