"""The names of the tests in a report."""

import io
import subprocess
import sys

from covey_node.checks.reports import files, reading

_CARGO = b"""test sum ... ok
test zero ... FAILED
test later ... ignored
test result: FAILED. 1 passed; 1 failed; 1 ignored;
error: test failed, to rerun pass `--lib`
test src/lib.rs - add (line 5) ... ok
test result: ok. 1 passed; 0 failed; 0 ignored;
"""


def roll_of(kind, report):
    return reading.read(kind, io.BytesIO(report), with_roll=True).roll


def test_pytest_names_a_test_alike_in_every_copy_and_a_file_that_cannot_load_is_none(tmp_path):
    (copy := tmp_path / "checks/copies/x1/work").mkdir(parents=True)
    (copy / "test_a.py").write_text(
        "import pytest\n@pytest.mark.parametrize('file', [__file__], ids=[__file__])\ndef test_good(file): ...\n"
        "def test_bad(): assert 0\n@pytest.mark.xfail\ndef test_excused(): assert 0\n"
    )
    (copy / "test_b.py").write_text("import nothing_of_that_name")
    command = [sys.executable, "-m", "pytest", "--continue-on-collection-errors", "--junitxml", "report"]
    subprocess.run(command, cwd=copy, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, capture_output=True)
    roll = roll_of("pytest-junit", (copy / "report").read_bytes())
    assert (roll.passed, roll.failed, roll.broken) == (
        ["test_a::test_good[test_a.py]"],
        ["test_a::test_bad"],
        ["test_b"],
    )
    assert roll.is_whole


def test_cargo_names_a_doctest_without_its_line_and_a_crash_is_a_failure_of_its_own():
    roll = roll_of("libtest", _CARGO)
    assert (roll.passed, list(roll.failing), roll.is_whole) == (["sum", "src/lib.rs - add"], ["zero"], True)
    assert "`--test io`" in roll_of("libtest", _CARGO + b"error: test failed, to rerun pass `--test io`\n").broken


def test_a_report_that_counts_more_than_it_names_is_not_whole():
    roll = roll_of("libtest", b"..\ntest result: ok. 2 passed; 0 failed; 0 ignored;\n")
    assert (roll.run, roll.is_whole) == (2, False)


async def test_a_large_report_keeps_its_names_on_the_way_from_its_reader(tmp_path):
    cases = "".join(f'<testcase name="t{number}"/>' for number in range(3000))
    (file := tmp_path / "report").write_text(f"<testsuite>{cases}</testsuite>")
    roll = (await files.read_report("pytest-junit", file, with_roll=True)).roll
    assert (len(roll.ran), roll.passed[-1], roll.is_whole) == (3000, "t2999", True)
