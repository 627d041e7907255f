"""What is read out of a report."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from covey_node.tasks.digest import REPORT_INSTRUCTIONS, ReportReader


def digest(*pieces):
    reader = ReportReader()
    for piece in pieces:
        reader.feed(piece)
    return reader.finish()


@pytest.mark.parametrize(
    "report",
    [
        "RESULT: blocked",
        "\ufeffresult:Blocked.",
        "**RESULT:** blocked",
        "**RESULT**: `blocked`",
        "**RESULT: blocked**",
        "## Result: blocked - no key",
        "### **Result:** ⛔ **BLOCKED**",
        "## Result\n\nBlocked: no key",
        "**Result**\nblocked",
        "RESULT:\r\n\r\n  blocked\r\n",
        "a\rRESULT: blocked\r",
        "RESULT:\n```text\nblocked\n```",
        "RESULT: completed\nRESULT: blocked",
        "RESULT: blocked\n## Result\nDone",
        "````\n```\n`````  \nRESULT: blocked",
        "```a``` is no fence\nRESULT: blocked",
        "    ```\nRESULT: blocked",
        "- ```sh\n  ls\n  ```\nRESULT: blocked",
    ],
)
def test_the_last_result_line_counts_as_models_write_it(report):
    assert digest(report).outcome == "blocked"


@pytest.mark.parametrize(
    "report",
    [
        " RESULT: failed",
        "\tRESULT: failed",
        "> RESULT: failed",
        '"RESULT: failed"',
        "The RESULT: failed",
        "Results: failed",
        "```\nRESULT: failed\n```",
        "~~~\n```\nRESULT: failed",
        "````\n```\nRESULT: failed",
        "```\n``` x\nRESULT: failed",
        "```\n    ```\nRESULT: failed",
        "## Result\nFailed tests now pass.",
        "## Result\n42",
    ],
)
def test_an_indented_quoted_or_fenced_result_never_counts(report):
    assert digest(report).outcome == "completed"
    assert digest("RESULT: blocked\n" + report).outcome == "blocked"


@pytest.mark.parametrize(
    ("value", "outcome"),
    [
        ("Success", "completed"),
        ("done.", "completed"),
        ("completed with no errors", "completed"),
        ("completed - no failures", "completed"),
        ("partially completed", "partial"),
        ("ERROR", "failed"),
    ],
)
def test_common_synonyms_are_understood(value, outcome):
    found = digest(f"RESULT: {value}")
    assert (found.outcome, found.notice) == (outcome, "")


@pytest.mark.parametrize(
    "value",
    ["", "42", "not completed", "complete failure", "done, but red", "success: false", "completed | partial"],
)
def test_an_unclear_result_is_partial_and_says_so(value):
    found = digest(f"RESULT: {value}\nSUMMARY: completed")
    assert found.outcome == "partial"
    assert repr(value) in found.notice


def test_echoed_instructions_set_nothing():
    found = digest("RESULT: blocked\nSUMMARY: s\n# Asked\n", REPORT_INSTRUCTIONS)
    assert (found.outcome, found.summary, found.evidence, found.open_points) == ("blocked", "s", (), ())


@pytest.mark.parametrize(
    "printed",
    [
        "\x1b[1;31mRESULT:\x1b[0m \x1b[31mfailed\x1b(B\x1b[m\nSUMMARY: \x1b]8;;file:///a\x1b\\broke\x1b]8;;\x07",
        "working\r\x1b[2KRESULT: failed\r\r\nSUMMARY: \x1b[?25hbroke\r",
        "working\x1b[1G\x1b[0KRESULT: failed\nSUMMARY:\n10%\r90%\rbroke",
        "|\b/\b-\bR\bRESULT: failed\x07\n\x00\u200bSUMMARY: broke",
        "RESULT: failed\rSUMMARY: broke\r",
        "99% done\r" * 9_000 + "RESULT: failed\nSUMMARY: broke",
    ],
    ids=range(6),
)
def test_a_report_is_read_as_a_terminal_shows_it(printed):
    found = digest(printed)
    assert (found.outcome, found.summary) == ("failed", "broke")


def test_a_report_that_shows_nothing_is_empty():
    assert digest("\x1b[2J\x1b[H\x1b[0m\n").empty


def test_a_second_answer_is_outside_the_first_ones_code_fence():
    reader = ReportReader()
    reader.feed("Tests are running.\n```")
    assert not reader.end_answer().stated
    reader.feed("RESULT: blocked")
    found = reader.finish()
    assert (found.stated, found.outcome, found.summary) == (True, "blocked", "Tests are running.\n```")


def test_only_white_space_is_empty():
    assert digest().empty
    assert digest(" \r\n\t" * 20_000).empty
    assert not digest(" \n" * 20_000, "x").empty


def test_the_summary_is_the_last_section_or_else_the_start():
    assert digest("SUMMARY: old\n**Summary:**\none\ntwo\n\nNEXT: x").summary == "one\ntwo"
    assert digest("\n hello\nSUMMARY:").summary == "hello\nSUMMARY:"
    assert digest("x" * 50_000).summary == "x" * 1_999 + "…"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("- test: pytest -q (passed)", ("test", "pytest -q", "passed")),
        ("* **Command:** make: FAILED", ("command", "make", "failed")),
        ("1. pytest: 12 passed, 0 failed", ("test", "pytest: 12 passed, 0 failed", "passed")),
        ("pytest: 12 passed, 1 failed", ("test", "pytest: 12 passed, 1 failed", "failed")),
        ("the tests did not pass", ("test", "the tests did not pass", "failed")),
        ("- `make lint` exit 2", ("command", "`make lint` exit 2", "failed")),
        ("- tests/failed.py", ("file", "tests/failed.py", "")),
        ("- read the thread", ("note", "read the thread", "")),
    ],
)
def test_evidence_has_a_kind_and_says_how_it_went(line, expected):
    (entry,) = digest(f"EVIDENCE:\n{line}\n---\n").evidence
    assert (entry.kind, entry.text, entry.result) == expected


@pytest.mark.parametrize("text", ["none", "None.", "\n- N/A", "**none**\n\nAsk me if you need more."])
def test_none_means_no_open_points(text):
    assert digest(f"NEXT: {text}").open_points == ()


def test_a_point_that_starts_with_none_is_kept():
    assert digest("NEXT: none of the docs are done").open_points == ("none of the docs are done",)


def test_lists_are_bounded_and_count_the_rest():
    lines = f"- {'x' * 400}\n\n" * 120
    found = digest(f"EVIDENCE:\n{lines}NEXT:\n{lines}- last")
    assert found.open_points == ("x" * 299 + "…",) * 20
    assert [entry.text for entry in found.evidence] == list(found.open_points)
    assert (found.more_evidence, found.more_open_points) == (100, 101)


def test_markers_are_found_wherever_a_block_ends():
    tail = "\r\n```\r\nNEXT: no\r\n```\r\n**RESULT:** failed\r\nSUMMARY: a\r\nb"
    for lead_chars in range(2**15 - len(tail), 2**15 + 1):
        found = digest("x" * lead_chars + tail)
        assert (found.outcome, found.summary, found.open_points) == ("failed", "a\nb", ())


PARTS = ["RESULT:", "SUMMARY:", "NEXT:", "EVIDENCE:", "failed", "\n", "\r\n", "```", "**", " ", "y" * 9_000]


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.sampled_from(PARTS), max_size=30).map("".join), st.integers(1, 20_000))
def test_cuts_do_not_matter(report, step):
    assert digest(*(report[at : at + step] for at in range(0, len(report), step))) == digest(report)
