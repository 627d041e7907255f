"""Real runners' reports are counted as the runners count, and explain a failure when the runner printed nothing."""

import io
import os
import subprocess
from pathlib import Path

import pytest

from covey_node.checks import tallies
from covey_node.checks.reports import reading

pytestmark = pytest.mark.system

NODE = "node --test --test-reporter=junit --test-reporter-destination=report a.test.js"
_NODE_START = "const {test, describe, it} = require('node:test')\ntest('ok', () => {})\n"
_TODO = "it('ok', () => {}); it.todo('later'); it.skip('not now', () => {})"
_WRONG = "it('sum', () => { throw Error('\\x1b[31m2 is not 3\\x1b[0m\\nsecond line') })"


@pytest.fixture(scope="module")
def runners():
    folder = Path("/var/tmp/covey-test-runners")
    if not (folder / "node_modules/.bin/mocha").exists():
        packages = ["vitest@3", "jest@30", "jest-junit@16", "mocha@11"]
        subprocess.run(["npm", "install", "--silent", "--prefix", folder, *packages], check=True)
    return folder / "node_modules"


@pytest.fixture
def run(tmp_path, runners):
    def run(command, tests, with_roll=False):
        (tmp_path / "package.json").write_text("{}")
        (tmp_path / "a.test.js").write_text(tests)
        env = {"PATH": f"{runners}/.bin:{os.environ['PATH']}", "NODE_PATH": str(runners), "NO_COLOR": "1"}
        done = subprocess.run(f"{command} 2>&1", shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)
        kind = "vitest-json" if "json" in command else "pytest-junit"
        return reading.read(kind, io.BytesIO((tmp_path / "report").read_bytes()), with_roll), done.stdout

    return run


@pytest.mark.parametrize(
    ("command", "tests", "counts"),
    [
        (NODE, _NODE_START + "describe('s', () => { it.todo('t', () => { throw Error('\\0') }) })", (1, 0, 1)),
        (NODE, _NODE_START + "describe('emptied', () => {})", (1, 0, 1)),
        (NODE, _NODE_START + "test('p', async t => { await t.test('c', () => {}); throw Error() })", (2, 1, 0)),
        ("JEST_JUNIT_OUTPUT_NAME=report jest --reporters=$NODE_PATH/jest-junit", _TODO, (1, 0, 2)),
        ("jest --json --outputFile=report", _TODO, (1, 0, 2)),
        ("vitest run --globals --reporter=junit --outputFile=report", _TODO, (1, 0, 2)),
    ],
)
def test_a_todo_neither_passes_nor_fails_and_a_failure_beside_the_cases_counts(run, command, tests, counts):
    tally, _ = run(command, tests)
    assert (tally.passed, tally.failed, tally.skipped) == counts


@pytest.mark.parametrize(
    ("command", "start"),
    [
        (NODE, _NODE_START),
        ("vitest run --globals --reporter=json --outputFile=report", ""),
        ("mocha --reporter xunit --reporter-option output=report a.test.js", ""),
    ],
)
def test_a_worker_is_told_what_and_where_although_the_runner_printed_nothing(run, command, start):
    tally, output = run(command, start + _WRONG)
    objection = tallies.objection_to(tally, 1, min_tests=1)
    assert "sum (" in objection.reason and "2 is not 3" in objection.reason
    told = objection.explain(output)
    assert "second line" not in output and "second line" in told and "a.test.js:" in told
    assert "\x1b" not in told and "node_modules" not in told


def test_what_the_runner_printed_is_not_said_twice(run):
    command = "vitest run --globals --reporter=default --reporter=json --outputFile=report"
    tally, output = run(command, "it('sum', () => expect({a: [1, 2]}).toEqual({a: [1, 3]}))")
    assert tallies.objection_to(tally, 1, min_tests=1).explain(output) == output and "Received" in output


_GROUPS = "for (const g of 'ab') describe(g, () => { it('works', () => { if (g == 'b') throw Error('no') }) })"


@pytest.mark.parametrize(
    ("command", "start"),
    [
        (NODE, "const {describe, it} = require('node:test')\n"),
        ("vitest run --globals --reporter=json --outputFile=report", ""),
        ("jest --json --outputFile=report", ""),
    ],
)
def test_namesakes_are_told_apart_and_a_file_that_cannot_load_is_no_test(run, command, start):
    roll = run(command, start + _GROUPS, with_roll=True)[0].roll
    assert roll.is_whole and [len(set(names)) for names in (roll.passed, roll.failed, roll.ran)] == [1, 1, 2]
    roll = run(command, "(", with_roll=True)[0].roll
    assert (len(roll.broken), roll.ran) == (1, {})
