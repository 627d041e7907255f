"""The guard of the promised surface can fail, and its page leaves nothing out."""

import asyncio
import re

import click
import pytest

from covey import records
from scripts.interface import HEADING, LISTING, command_lines, function_lines, keep, schema_lines
from tests.cluster import ROOT, python_worker

PAGE = (ROOT / "docs/interface.md").read_text()


def function(parameters):
    exec(f"def f({parameters}): ...", scope := {})
    return function_lines("f", scope["f"])


def command(*parameters):
    return command_lines("c", click.Command("c", params=[click.Option([flag], **how) for flag, how in parameters]))


def tool(required, **kinds):
    return schema_lines("t", {"required": required, "properties": {key: {"type": kinds[key]} for key in kinds}})


@pytest.mark.parametrize(
    ("before", "after", "is_compatible"),
    [
        (function("a, b=1"), function("a, b=2, *, c=3"), True),
        (function("a, b=1"), function("a, c=1, b=1"), False),
        (function("a"), function("a, *, b"), False),
        (function("*, a: str = ''"), function("*, a: int = 0"), False),
        (command(("--a", {})), command(("--a", {}), ("--b", {})), True),
        (command(("--a", {})), command(("--b", {})), False),
        (command(("--a", {})), command(("--a", {"is_flag": True})), False),
        (command(), command(("--a", {"required": True})), False),
        (command(("--a", {"type": click.Choice("xy")})), command(("--a", {"type": click.Choice("x")})), False),
        (tool([], a="string"), tool([], a="string", b="string"), True),
        (tool([], a="string"), tool(["a"], a="string"), False),
    ],
)
def test_an_addition_makes_the_listing_stale_and_a_break_cannot_be_written(tmp_path, before, after, is_compatible):
    listing, after = tmp_path / "interface.txt", list(after)
    listing.write_text(text := "\n".join([HEADING, *before]))
    with pytest.raises(SystemExit, match="Out of date" if is_compatible else "would be broken"):
        keep(listing, after, check=True)
    if is_compatible:
        keep(listing, after, check=False)
        keep(listing, after, check=True)
    else:
        with pytest.raises(SystemExit, match="would be broken"):
            keep(listing, after, check=False)
        assert listing.read_text() == text


def test_the_page_names_every_method_option_code_and_variable():
    listed = r"^(?:error|variable) (\w+)|^python covey\.(?:Client\.(?:\w+\.)?|Turn\.|TaskOptions )(\w+)[(:]"
    names = {"".join(found) for found in re.findall(listed, LISTING.read_text(), re.MULTILINE)}
    assert {"not_found", "COVEY_HOME", "claim_next", "session_dir", "after_any"} <= names
    assert [name for name in names if not re.search(rf"`(await )?{name}[`(]", PAGE)] == []


def test_every_record_that_the_client_takes_or_gives_can_be_imported():
    signatures = "".join(re.findall(r"^python covey\.Client\..*", LISTING.read_text(), re.MULTILINE))
    named = set(re.findall(r"(?:: |-> |\[)([A-Z]\w+)", signatures))
    of_libraries = {"AsyncIterator", "BinaryIO", "Callable", "Mapping", "Message", "Path", "Sequence"}
    assert named - {*records.__all__, "None"} == of_libraries
    fields = [
        field for name in set(records.__all__) - {"as_data"} for field in getattr(records, name).DESCRIPTOR.fields
    ]
    inner = {kind.name for field in fields if (kind := field.message_type) and not kind.GetOptions().map_entry}
    assert inner <= set(records.__all__)


async def test_the_pages_example_runs(cluster, monkeypatch):
    node = await asyncio.to_thread(cluster.node, workers={"reviewer": python_worker("echo")})
    monkeypatch.setenv("COVEY_HOME", str(node.home))
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], scope := {})
    assert await scope["review"]("the parser") == "the parser"
