"""Reports, protected paths, profiles and labels, without a node."""

import io
import json
import logging

import pytest

from covey.errors import InvalidSettings
from covey.v1.check_pb2 import Decision
from covey.v1.coding_pb2 import Check
from covey_node.checks import commands, protection, tallies
from covey_node.checks.labels import verification_of
from covey_node.checks.profiles import Profiles
from covey_node.checks.reports import reading
from covey_node.config import Settings
from covey_node.home import Home
from covey_node.settings.loading import load
from covey_node.workers.folders import Folders


def junit(*cases, errors=0):
    inner = "".join(f"<testcase name='t'>{case}</testcase>" for case in cases)
    return f"<testsuites><testsuite errors='{errors}'><testsuite>{inner}</testsuite></testsuite></testsuites>"


def vitest(*statuses, file="passed"):
    return json.dumps({"testResults": [{"status": file, "assertionResults": [{"status": s} for s in statuses]}]})


def libtest(passed, failed=0, ignored=0):
    return f"test result: \x1b[32mok\x1b(B\x1b[m. {passed} passed; {failed} failed; {ignored} ignored; 0 measured\n"


@pytest.mark.parametrize(
    ("kind", "report", "status", "code"),
    [
        ("pytest-junit", junit("", ""), 0, None),
        ("pytest-junit", "\ufeff" + junit("", "<system-out>x</system-out>"), 0, None),
        ("pytest-junit", junit("", ""), 1, "exit_status"),
        ("pytest-junit", junit("", "", "<error/>"), 0, "tests_failed"),
        ("pytest-junit", junit("", "", errors=1), 0, "tests_failed"),
        ("pytest-junit", junit("", "<skipped/>"), 0, "too_few_tests"),
        ("pytest-junit", junit("<skipped/>"), 0, "no_tests"),
        ("pytest-junit", junit(), 5, "no_tests"),
        ("pytest-junit", None, 0, "report_missing"),
        ("pytest-junit", "", 0, "report_unreadable"),
        (
            "libtest",
            "test result: ok. 2 passed; 0 failed; 0 ignored;\nerror: test failed, to rerun pass `--test sum`\n",
            0,
            "tests_failed",
        ),
        ("vitest-json", '{"testResults": [], "numFailedTests": Infinity}', 0, "report_unreadable"),
        ("pytest-junit", "<html/>", 0, "report_unreadable"),
        ("vitest-json", vitest("passed", "passed", "todo"), 0, None),
        ("vitest-json", vitest("passed", "skipped"), 0, "too_few_tests"),
        ("vitest-json", vitest("passed", "passed", file="failed"), 0, "tests_failed"),
        ("vitest-json", "[]", 0, "report_unreadable"),
        ("libtest", libtest(1) + libtest(0) + libtest(1), 0, None),
        ("libtest", libtest(5) + libtest(0, 1), 0, "tests_failed"),
        ("libtest", libtest(0, ignored=9), 0, "no_tests"),
        ("libtest", "error: could not compile", 101, "report_missing"),
    ],
)
def test_the_reason_tells_each_way_of_falling_short_apart(kind, report, status, code):
    objection = tallies.objection_to(
        reading.read(kind, None if report is None else io.BytesIO(report.encode())), status, min_tests=2
    )
    assert (objection and objection.code) == code


@pytest.mark.parametrize(
    ("pattern", "path", "how", "refused"),
    [
        ("tests/", "tests/deep/a.py", "changed", True),
        ("./tests", "tests/a.py", "deleted", True),
        ("tests", "tests2/a.py", "changed", False),
        ("tests", "tests/new.py", "added", False),
        ("tests/**", "tests/new.py", "added", False),
        ("*.test.js", "src/a.test.js", "changed", True),
        ("**/conftest.py", "a/b/conftest.py", "added", True),
        ("pytest.ini", "pytest.ini", "added", True),
        ("app/[id]", "app/[id]/a.test.js", "changed", True),
    ],
)
def test_a_protected_pattern_covers_what_lies_below_it_and_lets_new_tests_in(pattern, path, how, refused):
    assert bool(protection.objection_to([pattern], [(path, how)])) == refused


def settings_of(tmp_path, *profiles):
    tables = "".join(f"[[task_acceptance.profiles]]\n{profile.replace('; ', chr(10))}\n" for profile in profiles)
    (tmp_path / "covey.toml").write_text(f"[task_acceptance]\nenabled = true\n{tables}")
    return load(Settings, tmp_path / "covey.toml", {}).task_acceptance


GATE = 'command = ["true"]'


@pytest.mark.parametrize(
    ("profiles", "said"),
    [
        *(([f'name = "{name}"; {GATE}'], "1 to 32") for name in ("", "-a", "a-", "A", "a" * 33)),
        ([f'name = "a"; {GATE}; min_tests = 1000001'], "min_tests"),
        ([f'name = "a"; {GATE}; timeout_secs = 3601'], "timeout_secs"),
        ([f'name = "a"; {GATE}; attempts = 11'], "attempts"),
        ([f'name = "a"; {GATE}; protected = ["/tests"]'], "inside the repository"),
        (['name = "a"; command = "pytest"'], "needs `report`"),
        (['name = "a"; command = ["pytest", "-q"]'], "whole shell command"),
        (['name = "a"; command = []'], "is empty"),
        ([f'name = "a"; {GATE}', f'name = "b"; {GATE}; roles = ["x", "coder"]'], "both cover the role 'coder'"),
    ],
)
def test_a_wrong_profile_is_refused_with_its_cause(tmp_path, profiles, said):
    with pytest.raises(InvalidSettings, match=said):
        settings_of(tmp_path, *profiles)


def test_checks_are_off_until_they_are_turned_on():
    assert not Settings().task_acceptance.enabled


def test_each_doubt_about_a_profile_is_logged_once(tmp_path, caplog):
    profile = 'name = "a"; command = "pytest"; report = "pytest-junit"; roles = ["codr"]'
    profiles = Profiles(Folders(Home(tmp_path)), lambda: settings, lambda: {"coder"})
    for attempts in (1, 2):
        settings = settings_of(tmp_path, f"{profile}; attempts = {attempts}")
        profiles.announce()
    unmentioned, unknown = (record.message for record in caplog.records if record.levelno == logging.WARNING)
    assert "never mentions" in unmentioned and "unknown role 'codr'" in unknown


@pytest.mark.parametrize(
    ("command", "status", "output", "missing"),
    [
        ("python -m pytest", 1, "/usr/bin/python: No module named pytest", "pytest"),
        ("python -m pytest", 1, "ModuleNotFoundError: No module named 'calc'", None),
        (".venv/bin/pytest", 127, "/bin/sh: 2: .venv/bin/pytest: not found", ".venv/bin/pytest"),
        ("cargo test", 127, "/bin/sh: line 2: cargo: command not found", "cargo"),
        ("npm test", 127, "/bin/sh: 1: typo: not found", None),
    ],
)
def test_only_the_profiles_own_runner_counts_as_missing(command, status, output, missing):
    assert commands.missing_program(command, Check(exit_status=status), output) == missing


def test_an_accepted_decision_verifies_only_its_own_commit():
    decision = Decision(status="accepted", commit="a" * 40)
    assert [verification_of([decision], commit * 40).label for commit in "ab"] == ["verified", "out_of_date"]
