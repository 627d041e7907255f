"""Text and records, as they are printed."""

import pytest
from google.protobuf.timestamp_pb2 import Timestamp

from covey.records import as_data
from covey.v1.task_pb2 import Attention, Task
from covey_node.cli.inputs import span
from covey_node.cli.text import Styled, harmless, render, table
from covey_node.cli.views.task import attention_lines


def test_what_a_terminal_would_obey_is_spelt_out():
    assert harmless("a\x1b[2J\x9b\r\u202eb\r\n\tc") == "a\\x1b[2J\\x9b\\r\\u202eb\n\tc"


def test_a_cell_cannot_break_its_line_or_set_a_colour():
    line = [Styled("[red]x\n\x1b[31m", "dim")]
    assert render(line, colour=True) == "\x1b[2m[red]x \\x1b[31m\x1b[0m"


def test_a_narrow_terminal_cuts_the_title_and_never_the_id():
    (row,) = table([("i" * 30, Styled("a long title", elastic=True))])
    assert render(row, columns=39) == "i" * 30 + "  a long…"
    assert render(row, columns=10) == "i" * 30 + "  …"


def test_columns_align_past_wide_characters_and_empty_ones_are_left_out():
    lines = table([("日本", "", "x"), ("a", "", "y")], ("id", "unused", "v"))
    assert [render(line) for line in lines] == ["ID    V", "日本  x", "a     y"]


@pytest.mark.parametrize("name", ["👩\u200d💻", "❤\ufe0f", "กั้น", "a\u200bb", "e\u0301e\u0301"])
def test_joined_emoji_and_marks_take_the_two_cells_that_a_terminal_gives_them(name):
    assert [render(line) for line in table([(name, "x"), ("abc", "y")])] == [f"{name}   x", "abc  y"]
    assert render(Styled(name * 3, elastic=True), columns=3) == f"{name}…"


def test_json_has_every_field_and_large_numbers_stay_numbers():
    task = as_data(Task())
    assert set(task) == {field.name for field in Task.DESCRIPTOR.fields}
    assert (task["verification"]["label"], task["worktree"]["branch"], task["after"]) == ("", "", [])
    assert as_data(Timestamp(seconds=2**40))["seconds"] == 2**40


@pytest.mark.parametrize(
    ("typed", "seconds"), [("90", 90), (".5", 0.5), ("5m", 300), ("1h 30M", 5400), ("250ms", 0.25)]
)
def test_a_span_is_seconds_or_has_units(typed, seconds):
    assert span(typed) == seconds


@pytest.mark.parametrize("typed", ["", "-1", "nan", "inf", "1e9", "5x", "1,5", "m", "31d", "1.2.3s", "5m3"])
def test_anything_else_is_no_span(typed):
    with pytest.raises(ValueError, match=r"span|at most 30 days"):
        span(typed)


def test_the_lines_of_a_diff_in_a_request_are_shown_as_lines_that_are_not_coveys():
    request = Attention(text="coder asks: Edit\n-old\n! covey task approve", action="covey task deny")
    assert [render(line, colour=False) for line in attention_lines([request])] == [
        "! coder asks: Edit",
        "  | -old",
        "  | ! covey task approve",
        "  covey task deny",
    ]
