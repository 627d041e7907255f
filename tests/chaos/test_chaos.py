"""The short form of `make chaos`, and that its audit notices each kind of loss."""

import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest

from tests.chaos import faults
from tests.chaos.audit import Evidence, Sent, Stored, violations
from tests.chaos.work import report_for
from tests.cluster import ROOT

PROMPT = "plain 0 f00d"
DONE = Stored("alice", "completed", "completed", 1, report_for(PROMPT, "b"), "b")
CUT_OFF = replace(DONE, state="interrupted", outcome="no_result", report="")


@pytest.mark.system
@pytest.mark.timeout(400)
def test_five_nodes_lose_nothing_and_repeat_nothing_through_each_kind_of_fault():
    command = [sys.executable, "-m", "tests.chaos", "--tasks", "2000", "--faults", "5"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        try:
            said, _ = run.communicate()
        finally:
            run.terminate()
    assert run.returncode == 0, said
    assert all(f"1 {kind}" in said for kind in faults.KINDS)
    assert "\n0 of them for a role" not in said and " 0 children" not in said
    assert "\n0 packets dropped" not in said
    assert "\n0 links through a relay" not in said
    assert f"covey-chaos-{run.pid}-" not in subprocess.check_output(["ip", "netns"], text=True)


def audited(origin=DONE, executor=DONE, runs="b", heard="completed", stray=None, kills=0, sent_to="b", third=None):
    stored = {"a": {"t": origin}, "b": {"t": executor, "other": stray}, "c": {"t": third}}
    evidence = Evidence(
        [Sent("t", "alice", "a", sent_to, PROMPT, heard=heard)],
        {node: {task_id: task for task_id, task in tasks.items() if task} for node, tasks in stored.items()},
        {node: Counter(t=runs.count(node)) for node in "ab"},
        Counter(b=kills),
    )
    return "\n".join(violations(evidence))


def test_the_audit_accepts_one_run_or_a_turn_that_a_kill_cut_off():
    assert audited() == audited(sent_to="") == audited(CUT_OFF, CUT_OFF, heard="interrupted", kills=1) == ""


def on_both(**changes):
    return dict.fromkeys(["origin", "executor"], replace(DONE, **changes))


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        ({"runs": "bb"}, "ran twice"),
        ({"runs": "a"}, "ran on the wrong node"),
        ({"runs": "a", "sent_to": ""}, "ran on the wrong node"),
        ({"third": DONE, "sent_to": ""}, "handed back and kept"),
        ({"runs": ""}, "never ran"),
        ({"origin": None}, "lost by its origin"),
        ({"executor": None}, "ended differently"),
        ({"executor": CUT_OFF}, "ended differently"),
        ({"heard": "not_found"}, "its client was told not_found"),
        ({"stray": DONE}, "nobody sent it"),
        (on_both(state="queued"), "never ended"),
        (on_both(report="another's"), "wrong report"),
        (on_both(user="bob"), "changed its user"),
        (on_both(state="cancelled", outcome="cancelled") | {"heard": "cancelled"}, "wrong ending"),
        (on_both(state="interrupted") | {"heard": "interrupted"}, "more interrupted than its deaths explain"),
    ],
)
def test_the_audit_fails_on_each_broken_promise(damage, complaint):
    assert complaint in audited(**damage)


def test_a_seed_gives_the_same_faults_again():
    assert faults.draw(7, 200) == faults.draw(7, 200) != faults.draw(8, 200)
