import json

from tests.worktrees.repos import Repo

PLAN = """
defaults: {worker: sh@a}
tasks:
  fine: {prompt: echo fine}
  flaky: {prompt: 'test -e "$COVEY_SESSION_DIR/seen" || { touch "$COVEY_SESSION_DIR/seen"; exit 3; }; echo mended'}
  later: {prompt: echo later, after: flaky}
"""


def test_a_plan_is_one_table_with_the_next_command(a, tmp_path):
    (file := tmp_path / "night.yaml").write_text(PLAN)
    a("plan", "send", file)
    head, fine, flaky, later, total = a("plan", "wait", "night", status=1).stdout.splitlines()
    assert head.split() == ["ID", "STATE", "ROUNDS", "COST", "NOTE"]
    assert fine.split()[:4] == ["fine", "completed", "1", "turn"]
    assert flaky.endswith("covey task retry flaky") and "it needs flaky" in later and "retry" not in later
    assert total.startswith("Plan night: 1 of 3 tasks completed, 2 failed") and total.endswith("1 needs you")
    assert "2 turns, 2 attempts" in a("plan", "retry", "night", "--wait").stdout
    assert a.json("plan", "show", "night")["counts"] == {"completed": 3}
    assert "3 of 3 tasks completed" in a("plan", "list", "--limit", 1).stdout
    assert a.refusal("plan", "cancel", "nigth") == "not_found"


def test_a_prompt_file_is_read_from_beside_the_plan_and_a_title_names_the_task(a, tmp_path):
    (prompt := tmp_path / "ask.md").write_bytes(b"\xef\xbb\xbfecho one\r\necho two\r\n")
    (file := tmp_path / "filed.yaml").write_text(
        "defaults: {worker: sh@b, prompt_file: ask.md}\ntasks: {filed: {title: Count}, typed: {prompt: echo typed}}"
    )
    tasks = a.json("plan", "send", file, "--wait")["tasks"]
    assert [(task["title"], task["report"]) for task in tasks] == [("Count", "one\ntwo\n"), ("echo typed", "typed\n")]
    task = a.json("task", "send", "sh@a", "--prompt-file", prompt, "--title", "Again", "--wait")
    assert (task["title"], task["report"]) == ("Again", "one\ntwo\n")
    a("task", "send", "sh@a", status=2)
    a("task", "send", "sh@a", "x", "--prompt-file", prompt, status=2)
    assert a.refusal("task", "send", "sh@a", "x", "--title", "two\nlines") == "invalid_argument"
    for content, cause in ((b"", "is empty"), ("x".encode("utf-16"), "not UTF-8"), (b"x" * 2**20 + b"x", "1 MiB")):
        prompt.write_bytes(content)
        assert cause in a("plan", "check", file, status=1).stderr
    prompt.unlink()
    assert f"{prompt} cannot be read" in a("plan", "check", file, status=1).stderr


def test_commands_take_several_tasks_and_a_refusal_does_not_stop_the_rest(a, tmp_path):
    (file := tmp_path / "many.yaml").write_text(PLAN)
    a("plan", "send", file, "--prefix", "m-", "--wait", status=1)
    assert a.refusal("task", "retry", "m-flaky", "m-nope") == "not_found"
    assert [task["attempt"] for task in a.json("task", "show", "m-flaky", "m-fine")] == [1, 1]
    later, fine, flaky = a.json("task", "retry", "m-later", "m-fine", "m-flaky", "--wait", status=1)
    assert (later["outcome"], flaky["outcome"]) == ("completed", "completed")
    assert (fine["task_id"], fine["error"]) == ("m-fine", "wrong_state")

    first = a.send("sh@a", "sleep 600")
    then = a.send("sh@a", "echo ran", "--after-any", first)
    assert [task["state"] for task in a.json("task", "cancel", first, then, "--wait", status=1)] == ["cancelled"] * 2
    assert [each["error"] for each in a.json("task", "fetch", first, then, status=1)] == ["wrong_state"] * 2

    assert a("task", "output", "m-later", "m-fine").stdout == "==> m-later <==\nlater\n==> m-fine <==\nfine\n"
    assert [page["text"] for page in a.json("task", "output", "m-later", "m-fine")] == ["later\n", "fine\n"]
    a("task", "output", "m-later", "m-fine", "--offset", 0, status=2)
    assert a("task", "checks", first, then).stdout.count("No check has been made.") == 2
    assert len(a.json("task", "tree", "m-many", first)) == len(a.json("task", "inbox", first, then)) == 2


def test_the_work_of_several_tasks_is_read_and_reviewed_together(a, tmp_path, monkeypatch):
    monkeypatch.chdir(Repo(tmp_path / "repo").path)
    a("worker", "add", "scribe", "--finite", "--", "sh", "-c", "echo more >> notes; echo done")
    one, two = (a.send("scribe", "Write", "--review", "me") for _ in range(2))

    def until_asked():
        with a.start("task", "tree", one, two, "--watch", "--json") as watching:
            frames = map(json.loads, watching.stdout)
            assert any(all("covey task approve" in str(tree) for tree in trees) for trees in frames)
            watching.kill()

    until_asked()
    assert a("task", "deny", one, two, "--comment", "-", stdin="More").stdout.count("Sent back.") == 2
    until_asked()
    assert a("task", "approve", one, two).stdout.count("Approved.") == 2
    a("task", "wait", one, two)
    patches = a.json("task", "diff", two, one)
    assert [(each["task_id"], each["patch"].count("+more")) for each in patches] == [(two, 2), (one, 2)]
    assert [each["error"] for each in a.json("task", "approve", one, two, status=1)] == ["wrong_state"] * 2


def test_a_check_knows_which_bases_are_refs_and_refuses_the_starts_that_sending_does(a, tmp_path, monkeypatch):
    monkeypatch.chdir((repo := Repo(tmp_path / "repo")).path)
    repo.git("branch", "old")

    def with_tasks(tasks):
        (file := tmp_path / "starts.yaml").write_text("defaults: {worker: sh@a, prompt: x}\ntasks: " + tasks)
        return file

    file = with_tasks("{s1: {base: old}, s2: {base: s1}, s3: {base: odl}}")
    assert a.json("plan", "check", file)["outside"] == ["odl"]
    Repo(repo.path / "nested")
    for tasks, cause in (("{old: {worktree: true}, s: {base: old}}", "both a ref"), ("{s: {dirty: yes}}", "nested")):
        refusal = a.json("plan", "check", file := with_tasks(tasks), status=1)
        assert cause in refusal["message"] and refusal == a.json("plan", "send", file, status=1)
