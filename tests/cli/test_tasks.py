"""`covey task` and `covey plan`, against two real nodes."""

import json
import shlex

import pytest

from tests.cli.shell import PROGRAM

COVEY = shlex.join(PROGRAM)
LONG = "sleep 600"


def test_send_prints_only_the_id_and_wait_only_the_report(a):
    task_id = a.send("sh@b", "echo hello")
    waited = a("task", "wait", task_id[:-2])
    assert waited.stdout == "hello\n"
    assert waited.stderr.startswith(f"completed  {task_id} on sh@b")


def test_json_and_home_work_before_and_after_any_word(a, b):
    task_id = b.send("sh@b", "echo x")
    for words in (
        ["--json", "--home", b.home, "task", "wait", task_id],
        ["task", "--json", "--home", b.home, "wait", task_id],
        ["task", "wait", task_id, "--home", b.home, "--json"],
    ):
        task = json.loads(a(*words).stdout)
        assert (task["origin"], task["outcome"], task["worktree"]["branch"]) == ("b", "completed", "")


@pytest.mark.parametrize(("prompt", "ending"), [("exit 3", "failed"), ("echo 'RESULT: partial'", "completed: partial")])
def test_any_outcome_but_completed_exits_1(a, prompt, ending):
    assert a("task", "send", "sh@a", prompt, "--wait", status=1).stderr.startswith(ending)


def test_a_refusal_gives_its_code_and_remedy_to_people_and_to_programs(a):
    a.send("sh@a", "echo one", "--id", "taken")
    refused = a("task", "send", "sh@a", "echo two", "--id", "taken", "--json", status=1)
    error = json.loads(refused.stdout)
    assert set(error) == {"error", "message", "remedy", "details"}
    assert refused.stderr == f"task_id_conflict: {error['message']}\n  {error['remedy']}\n"


def test_a_prompt_from_stdin_is_kept_but_for_its_byte_order_mark(a):
    task = a.json("task", "send", "cat", "-", "--wait", stdin="\ufeffé [b]\x1b[31m\r\n".encode())
    assert a("task", "output", task["task_id"]).stdout_bytes == "é [b]\x1b[31m\r\n".encode()
    assert "é [b]\\x1b[31m" in a("task", "show", task["task_id"], "--prompt").stdout


def test_stdin_that_is_too_long_or_not_utf8_is_refused(a):
    assert a.refusal("task", "send", "cat", "-", stdin=b"x" * 2**21) == "limit_exceeded"
    assert "line 2" in a("task", "send", "cat", "-", stdin=b"ok\n\xe9", status=1).stderr


def test_a_long_report_is_printed_whole_or_in_pages(a):
    text = "".join(f"{number:é>9}\n" for number in range(2500))
    assert a("task", "send", "cat", text, "--id", "long", "--wait").stdout == text
    assert a.json("task", "output", "long")["text"] == text
    second = a("task", "output", "long", "--page", 2)
    assert (second.stdout, "--page 3" in second.stderr) == (text[12_000:24_000], True)
    assert a("task", "output", "long", "--offset", 24_990).stdout == text[24_990:]
    a("task", "output", "long", "--page", 1, "--follow", status=2)


def test_a_queued_task_says_why_and_a_wait_can_give_up(a):
    first = a.send("sh@a", LONG)
    sent = a("task", "send", "sh@a", "echo next", "--after-any", first)
    second = sent.stdout.strip()
    assert first in sent.stderr
    assert a.refusal("task", "wait", second, "--timeout", "10ms") == "wait_timeout"
    assert a.refusal("task", "wait", first, second, "--timeout", 0) == "wait_timeout"
    assert a.refusal("task", "wait", first, "no-such-task") == "not_found"
    assert a.json("task", "cancel", first, "--wait", status=1)["cancel_cause"] == "asked"
    ended = a.json("task", "wait", second, first, status=1)
    assert [task["state"] for task in ended] == ["completed", "cancelled"]


def test_a_turn_is_limited_by_timeout(a):
    task = a.json("task", "send", "sh@a", LONG, "--timeout", "50ms", "--wait", status=1)
    assert task["state"] == "timed_out"


def test_a_due_time_is_spelt_as_any_other_span(a):
    task = a.json("task", "send", "cat", "x", "--due", "1h30m", "--timeout", "1h30m")
    assert task["due_at"] - task["created_at"] == pytest.approx(5400)


def test_a_drain_that_may_not_wait_answers_at_once(a):
    held = a.send("sh@a", LONG)
    assert a.json("drain", "--timeout", 0, status=1)["held"] >= 1
    a("drain", "--undo")
    a("drain", "--timeout", "2h", status=2)
    a("task", "cancel", held, "--wait", status=1)


def test_a_retry_and_a_follow_up_stay_in_the_session(a):
    script = 'cd "$COVEY_SESSION_DIR"; test -e mark && echo again || { echo kept > mark; exit 1; }'
    a("task", "send", "sh@a", script, "--id", "twice", "--wait", status=1)
    assert a("task", "retry", "twice", "--wait").stdout == "again\n"
    assert a("task", "follow-up", "twice", 'cat "$COVEY_SESSION_DIR/mark"', "--follow").stdout == "kept\n"


def test_show_keeps_state_outcome_and_verification_apart(a):
    report = "RESULT: blocked\nSUMMARY: no key\nEVIDENCE:\n- ran the tests\nNEXT:\n- get a key"
    task = a.json("task", "send", "cat", report, "--wait", "--type", "review", status=1)
    lines = [" ".join(line.split()) for line in a("task", "show", task["task_id"]).stdout.splitlines()]
    wanted = {"state completed", "outcome blocked", "verification unchecked", "open points get a key"}
    assert wanted | {"summary no key", "type review"} <= set(lines)


def test_a_plan_is_checked_sent_listed_drawn_and_revised(a, tmp_path):
    file = tmp_path / "steps.yaml"
    start = "tasks:\n  one: {worker: cat, prompt: first}\n  two: {worker: sh@b, prompt: echo 2, after: one}\n"
    file.write_text(start + f"  slow: {{worker: sh@a, prompt: {LONG}, after: two}}\n")
    assert "3 tasks, no cycle" in a("plan", "check", file).stdout
    assert a.json("plan", "send", file, "--prefix", "p-")["added"] == ["p-one", "p-two", "p-slow"]
    assert "   └▸ p-slow" in a("task", "tree", "p-steps").stdout

    page = a("task", "list", "--plan", "p-steps", "--limit", 2)
    assert [line.split()[0] for line in page.stdout.splitlines()] == ["ID", "p-slow", "p-two"]
    rest = a.json("task", "list", "--plan", "p-steps", "--page-token", page.stderr.split()[-1])
    assert [task["task_id"] for task in rest] == ["p-one"]
    assert len(a.json("task", "list", "--plan", "p-steps", "--node", "b", "--all")) == 1

    file.write_text(start)
    revised = a.json("plan", "send", file, "--prefix", "p-", "--revise", "--wait")
    assert (revised["dropped"], [t["outcome"] for t in revised["tasks"]]) == (["p-slow"], ["completed"] * 2)


def test_inside_a_turn_a_wait_registers_and_the_task_is_resumed(a):
    script = f"{COVEY} --home /nowhere task send cat hi --id child --required --follow 2>&1; echo status $?"
    a.send("once", script, "--id", "parent")
    report = a("task", "wait", "parent").stdout
    assert "End this turn now" in report
    assert "status 0" in report
    assert "└─ child" in a("task", "tree", "parent").stdout
    assert [task["task_id"] for task in a.json("task", "list", "--parent", "parent")] == ["child"]
    assert "child" in a("task", "inbox", "parent").stdout


def test_a_message_reaches_the_worker(a):
    task = a.json("worker", "message", "cat", "good morning", "--wait")
    assert (task["kind"], task["report"]) == ("message", "good morning")
