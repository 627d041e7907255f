"""Reports of any size and shape are counted right, in little memory, and outside the node's process."""

import io
import json
import tracemalloc

import pytest

from covey_node.checks.reports import files, json_walk, junit, libtest, reading
from covey_node.checks.tallies import KEPT_CHARS, MOST_NAMED

LONG = 6_000_000
PASSES = "<testcase name='p'/>"


def suite(*inner):
    return f"<testsuite>{''.join(inner)}{PASSES}</testsuite>"


def failure(attributes="", text=""):
    return f"<testcase name='f'><failure {attributes}>{text}</failure></testcase>"


def vitest(*cases, **more):
    return json.dumps({**more, "testResults": [{"assertionResults": [*cases, {"status": "passed"}]}]})


def read(kind, report):
    return reading.read(kind, io.BytesIO(report if isinstance(report, bytes) else report.encode()))


SHAPES = {
    "text": ("pytest-junit", lambda: suite(failure(text="\n" * 400_000 + "é&lt;" * (LONG // 6))), "é<é<"),
    "cdata": ("pytest-junit", lambda: suite(failure(text=f"<![CDATA[{'<a]]' * (LONG // 4)}]]>")), "<a]]<a"),
    "attribute": ("pytest-junit", lambda: suite(failure(f'''message="{"&amp;'>✓" * (LONG // 10)}"''')), "&'>✓&"),
    "comment": ("pytest-junit", lambda: suite(f"<!--{'-<testcase/>' * (LONG // 12)}-->", failure(text="x")), "x"),
    "string": (
        "vitest-json",
        lambda: vitest({"failureMessages": ['é"\\' * (LONG // 10)], "status": "failed"}),
        'é"\\é',
    ),
    "coverage": (
        "vitest-json",
        lambda: vitest(
            {"status": "failed"}, coverageMap={f"f{n}": {"s": ["x" * 300] * 10} for n in range(LONG // 3000)}
        ),
        "failed",
    ),
    "line": (
        "libtest",
        lambda: "x" * LONG + "\ntest f ... FAILED\ntest result: FAILED. 1 passed; 1 failed; 0 ignored;\n",
        "",
    ),
}


@pytest.mark.parametrize(("kind", "make", "message"), SHAPES.values(), ids=SHAPES)
def test_one_huge_part_is_read_in_less_memory_than_it_has(kind, make, message):
    report = io.BytesIO(make().encode())
    tracemalloc.start()
    try:
        tally = reading.read(kind, report)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (tally.passed, tally.failed, tally.skipped) == (1, 1, 0)
    assert tally.failures[0].message.startswith(message)
    assert len(tally.failures[0].text) <= KEPT_CHARS
    assert peak_bytes < LONG * 2 // 3


@pytest.mark.parametrize("piece", [1, 2, 3, 5, 7, 11, 64])
def test_where_the_pieces_are_cut_makes_no_difference(monkeypatch, piece):
    message = "&#27;[31mé &amp; \x1b[0m'&#0;>&#x1F;"
    xml = '<?xml version="1.0"?><!DOCTYPE testsuite>' + suite(
        failure(f'message="{message}"', '<![CDATA[<"]]]]>&gt;<b/>after'), "<!-- it's --><?say \"?>", PASSES
    )
    reports = {
        "pytest-junit": (xml, "é & '>"),
        "vitest-json": (vitest({"status": "failed", "failureMessages": ["é"]}, {"status": "passed"}, n=[1, {}]), "é"),
        "libtest": ("test f ... FAILED\n" + "test result: ok. 1 passed; 0 failed; 0 ignored;\n" * 2, ""),
    }
    whole = {kind: read(kind, report) for kind, (report, _) in reports.items()}
    monkeypatch.setattr(junit, "_PIECE_BYTES", piece)
    monkeypatch.setattr(json_walk, "_WINDOW_CHARS", 16 + piece)
    monkeypatch.setattr(libtest, "_PIECE_BYTES", 50 + piece)
    for kind, (report, said) in reports.items():
        assert read(kind, report) == whole[kind]
        assert (whole[kind].passed, whole[kind].failed, whole[kind].failures[0].message) == (2, 1, said)
    assert whole["pytest-junit"].failures[0].text == '<"]]>'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "iso-8859-1"])
def test_a_report_is_read_in_its_own_encoding(encoding):
    report = f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?>' + suite(failure(text="é"))
    assert read("pytest-junit", report.encode(encoding)).failures[0].text == "é"


def test_suites_may_be_nested_deeply():
    assert read("pytest-junit", "<testsuite>" * 50_000 + PASSES + "</testsuite>" * 50_000).passed == 1


@pytest.mark.parametrize(
    ("kind", "report", "why"),
    [
        ("pytest-junit", '<!DOCTYPE testsuite [<!ENTITY a "aaaa">]>' + suite("&a;"), "declares entities"),
        ("pytest-junit", "<testsuite>" * (junit.MAX_DEPTH + 1), "nested more than"),
        ("pytest-junit", "<testsuite" + " a='b'" * 400_000, "a tag has more than"),
        ("pytest-junit", suite()[:-3], "unclosed token"),
        ("pytest-junit", suite("<![CDATA[" + "x" * 500_000), "unclosed CDATA"),
        ("vitest-json", "[" * 100_000, "{ is missing"),
        ("vitest-json", '{"a":' + "[" * 100_000, "recursion"),
        ("vitest-json", vitest()[:-2], "] is missing"),
        ("vitest-json", vitest() * 2, "after its end"),
        ("vitest-json", '{"a":"' + "x" * 600_000, '" is missing'),
    ],
    ids=lambda given: given[:20],
)
def test_what_cannot_be_read_says_why(kind, report, why):
    objection = read(kind, report)
    assert objection.code == "report_unreadable"
    assert why in objection.reason


async def test_a_large_report_is_read_in_another_process(tmp_path, monkeypatch):
    file = tmp_path / "report"
    file.write_text(suite(PASSES * 20_000, failure("message='é'", "where") * 20_000))
    expected = read("pytest-junit", file.read_bytes())
    monkeypatch.delattr(reading, "read")
    assert await files.read_report("pytest-junit", file) == expected
    assert (expected.passed, expected.failed, len(expected.failures)) == (20_001, 20_000, MOST_NAMED)
    file.write_text(file.read_text()[:-1])
    assert (await files.read_report("pytest-junit", file)).code == "report_unreadable"


async def test_the_readers_memory_has_a_limit(tmp_path):
    (file := tmp_path / "report").write_text('{"testResults":[],"a":[' + f"[{'[],' * 80_000}0]," * 64 + "0]}")
    assert "more than 160 MiB" in (await files.read_report("vitest-json", file)).reason
