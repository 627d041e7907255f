"""Unchecked, blocked and foreign work does not look like success, in any command."""

import json
import shutil

import pytest

from tests.worktrees.repos import Repo

BLOCKED = "echo 'RESULT: blocked'; echo 'SUMMARY: which key?'"


@pytest.fixture
def repo(tmp_path, monkeypatch):
    repo = Repo(tmp_path / "repo", {"a.txt": "one\n", "part/b.txt": "two\n"})
    monkeypatch.chdir(repo.path)
    return repo


def plan_file(folder, name, tasks, **defaults):
    (file := folder / f"{name}.json").write_text(json.dumps({"defaults": defaults, "tasks": tasks}))
    return file


def needs(shell):
    return [need["task_id"] for need in shell.json("status")["attention"] if need["kind"] == "blocked"]


@pytest.mark.parametrize("node", ["a", "b"])
def test_every_view_of_unchecked_work_has_its_branch_and_the_reason(a, repo, node):
    task_id = f"unchecked-{node}"
    sent = a("task", "send", f"sh@{node}", "echo x > new; echo done", "--worktree", "--wait", "--id", task_id)
    task = a.json("task", "show", task_id)
    why = task["verification"]["reason"]
    assert why == "the repository has no checks; `covey init` writes them"
    views = [("task", verb, task_id) for verb in ("wait", "show", "tree", "cancel")]
    views += [("task", "wait", task_id, task_id), ("task", "list", "--limit", 1), ("status",)]
    for text in (sent.output, *(a(*words).output for words in views)):
        assert f"unchecked: {why}" in text and task["worktree"]["branch"] in text


def test_work_that_is_not_code_is_shown_without_a_word_on_checks(a):
    assert "unchecked" not in a("task", "send", "cat", "hello", "--wait").output


def test_a_plan_and_its_tree_count_alike(a, repo, tmp_path):
    tasks = {
        "count-good": {"prompt": "echo done", "worktree": True},
        "count-half": {"prompt": "echo 'RESULT: partial'"},
        "count-said": {"prompt": "echo 'RESULT: failed'"},
        "count-exit": {"prompt": "exit 1"},
        "count-stuck": {"prompt": BLOCKED},
    }
    counted = "1 of 5 tasks completed (1 unchecked), 2 failed, 1 partial, 1 blocked\n"
    file = plan_file(tmp_path, "count", tasks, worker="sh@a")
    assert a("plan", "send", file, "--wait", status=1).stderr.endswith(counted)
    assert a("task", "wait", *tasks, status=1).stderr.endswith(counted)
    assert a("task", "tree", "count").stdout.endswith(counted)


@pytest.mark.parametrize("node", ["a", "b"])
def test_blocked_work_needs_its_user_until_it_is_answered_or_given_up(a, node):
    answered, dropped = f"answered-{node}", f"dropped-{node}"
    for task_id in (answered, dropped):
        said = a("task", "send", f"sh@{node}", BLOCKED, "--id", task_id, "--wait", status=1).stderr
        assert f"covey task follow-up {task_id} ANSWER" in said
    assert f"{answered} is blocked: which key?" in a("status").stdout.partition("Needs you")[2].partition("Recent")[0]
    a("task", "follow-up", answered, "echo this one", "--wait")
    assert dropped in needs(a) and answered not in needs(a)
    a("task", "cancel", dropped)
    assert dropped not in needs(a)
    assert a.json("task", "show", dropped)["outcome"] == "blocked"


def test_a_repeat_is_the_same_work_only_from_the_same_repository(a, repo, tmp_path, monkeypatch):
    file = plan_file(tmp_path, "again", {"again-1": {"prompt": "echo done"}}, worker="sh@a", worktree=True)
    requests = [("plan", "send", file), ("task", "send", "sh@a", "echo done", "--worktree", "--id", "again-2")]

    def sent_from(folder, **expected):
        monkeypatch.chdir(folder)
        return [a.json(*request, "--wait", **expected) for request in requests]

    twin = shutil.copytree(repo.path, tmp_path / "begun-alike")
    first = sent_from(repo.path)
    repo.git("commit", "--amend", "-m", "another first commit")
    assert [len(first[0]["added"]), len(sent_from(repo.path)[0]["added"])] == [1, 0]
    repo.git("reset", "--hard", first[1]["worktree"]["base"])
    repo.commit({"later": ""})
    repo.git("worktree", "add", "../linked")
    repo.git("clone", ".", "../clone")
    for folder in (repo.path, tmp_path / "linked", tmp_path / "clone"):
        assert sent_from(folder)[1]["worktree"]["commit"] == first[1]["worktree"]["commit"]
    for folder in (Repo(tmp_path / "unrelated").path, twin, repo.path / "part"):
        assert [answer["error"] for answer in sent_from(folder, status=1)] == ["task_id_conflict"] * 2
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(repo.path)
    assert sent_from(Repo(repo.path, {"new": "project"}).path, status=1)[0]["error"] == "task_id_conflict"


@pytest.mark.parametrize(
    "fault",
    [
        {"worker": ""},
        {"due": "tomorrow"},
        {"due": "2030-01-31T09:00"},
        {"id": " padded"},
        {"id": "x" * 300},
        {"type": "two\nlines"},
        {"after": "x" * 300},
        {"after": "faulty"},
        {"prompt": "x" * (2**20 + 1)},
        {"labels": {f"l{n}": "" for n in range(200)}},
        {"worktree": True},
    ],
    ids=lambda fault: str(fault)[:24],
)
def test_checking_a_plan_refuses_it_as_sending_does(a, tmp_path, monkeypatch, fault):
    monkeypatch.chdir(tmp_path)
    file = plan_file(tmp_path, "faulty", [{"id": "faulty", "worker": "sh", "prompt": "true"} | fault])
    assert a.json("plan", "check", file, status=1) == a.json("plan", "send", file, status=1)
