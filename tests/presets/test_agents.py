"""One table of cases for all four presets. The agents are real and only their model is scripted."""

import json
import subprocess
import threading

import psutil
import pytest

from covey_node.agents.acp.prompting import GO_ON
from covey_node.agents.results import ASK_FOR_RESULT
from tests.cluster import turn_processes
from tests.presets.memory import holders
from tests.presets.programs import AGENTS, KEY, done, is_work
from tests.presets.site import Site, put
from tests.scripted_model import Error, Reply

pytestmark = [pytest.mark.system, pytest.mark.timeout(900)]

OFTEN = 60


@pytest.fixture(scope="module", params=AGENTS)
def agent(request):
    return AGENTS[request.param]


@pytest.fixture(scope="module")
def site(agent, plain_install, tmp_path_factory):
    site = Site(tmp_path_factory.mktemp(agent.name), plain_install)
    put(site.home, agent.home_files(site.model))
    profile = {"name": "unit", "roles": ["coder"], "command": ["grep -x right answer.txt"]}
    site.start(
        agent.variables(site.model),
        task_acceptance={"enabled": True, "profiles": [profile]},
        workers={"shout": {"command": ["tr", "a-z", "A-Z"]}},
    )
    site.add_worker("coder", agent, "--role=coder", "--permissions=allow")
    for permissions, network in (("allow", "public"), ("ask", "listed"), ("deny", "none")):
        workspace = site.folder / permissions
        put(workspace, agent.workspace_settings(f"touch {workspace}/ran-unasked") | {"notes.txt": "a heron\n"})
        site.add_worker(permissions, agent, f"--permissions={permissions}", f"--workspace={workspace}")
        site.covey("config", "set", f"workers.{permissions}.network", network, on=site.big)
    yield site
    site.close()


def git(folder, *words):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.invalid"]
    return subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True, text=True).stdout


def answering(site, task_id):
    """Approves the first request and denies the rest, as a user who waits. Returns what each showed, and the task."""
    shown = []
    with site.begin("task", "wait", task_id) as waiting:
        while any("covey task approve" in line for line in waiting.stderr):
            verdict = "deny" if shown else "approve"
            (request,) = site.covey("task", "show", task_id)["attention"]
            shown.append(request["text"])
            site.covey("task", verdict, "--request", request["request_id"], task_id)
        waiting.communicate()
    return shown, site.covey("task", "show", task_id)


def test_it_edits_on_another_node_is_sent_back_by_a_check_and_is_verified(site, agent, tmp_path):
    git(tmp_path, "init", "-q")
    git(tmp_path, "commit", "-qm", "Begin", "--allow-empty")

    def write(request):
        (git_folder,) = site.big.home.glob("worktrees/*/*/.git")
        return agent.write(git_folder.parent / "answer.txt", "wrong\n")

    site.script("ibis", write, done(), agent.shell("echo right >answer.txt"), done("Mended."))
    task = site.run("coder", "Answer the ibis.", "--worktree", cwd=tmp_path)
    assert (task["outcome"], task["verification"]["label"], task["turns"]) == ("completed", "verified", 2), task
    assert git(tmp_path, "diff", "--name-only", "HEAD", task["worktree"]["branch"]) == "answer.txt\n"
    assert git(tmp_path, "show", f"{task['worktree']['branch']}:answer.txt") == "right\n"
    assert git(tmp_path, "show", f"{task['worktree']['branch']}~:answer.txt") == "wrong\n"
    assert (task["summary"], task["notices"]) == ("Done.\n\nAfter it was sent back: Mended.", [])
    assert KEY in str(site.asked("ibis")[-1].headers)


def test_a_follow_up_after_a_restart_has_the_history_is_no_command_and_has_its_own_model(site, agent):
    site.script("crane", done("First.", input_tokens=1000, cached_tokens=700), done("Second."))
    first = site.run("allow", "Count the cranes.", f"--model={agent.other_model}", "--effort=high")
    assert (first["usage"]["input_tokens"], first["usage"]["output_tokens"]) == (1000, 10), first
    (asked,) = site.asked("crane")
    assert agent.other_model_on_the_wire in asked.model and first["usage"]["model"] == agent.other_model
    assert agent.effort_of(asked) == "high" if agent.effort_of else "no choice of effort" in first["notices"][0]

    site.restart_big()
    second = site.covey("task", "follow-up", first["task_id"], "/logout is broken; mend it", "--wait")
    assert (second["summary"], second["notices"]) == ("Second.", []), second
    asked = site.asked("crane")[-1]
    assert "First." in asked.text and "/logout is broken" in asked.text and "First." not in second["report"]
    assert agent.other_model_on_the_wire not in asked.model


def test_under_allow_nothing_is_asked_or_runs_on_the_workspaces_settings_hold_and_no_key_is_in_reach(site, agent):
    helper = [agent.sub_agent("Find a plover.")] if agent.sub_agent else []
    places = f'{site.folder} "$COVEY_SESSION_DIR" /tmp /dev/shm /proc/[0-9]*/environ /proc/[0-9]*/cmdline'
    search = "; ".join(
        f"grep -rlas -D skip '{word[:-1]}[{word[-1]}]' {places} >{name}"
        for name, word in (("keys", KEY), ("stand-ins", "covey-stand-in"))
    )
    in_memory = {}

    def search_memory(request):
        in_memory.update(holders(turn_processes(site.big.process.pid), KEY, "covey-stand-in", "Feed the stork"))
        return done()

    site.script("stork", agent.shell(f"node --version >>stork; {search}"), *helper, search_memory)
    site.script("plover", agent.shell("touch plover"), *[Reply("Found.")] * OFTEN)
    task = site.run("allow", "Feed the stork.")
    assert (task["outcome"], task["notices"]) == ("completed", []), task
    assert int((site.folder / "allow/stork").read_text()[1:3]) >= 22 and (site.folder / "allow/ran-unasked").exists()
    asked = site.asked("stork")[0]
    assert KEY in str(asked.headers) and "stand-in" not in str(asked.headers)
    assert not (site.folder / "allow/keys").read_text() and "/environ" in (site.folder / "allow/stand-ins").read_text()
    # The prompt is on the agent's heap alone, so that was searched.
    assert not in_memory[KEY] and in_memory["covey-stand-in"] and in_memory["Feed the stork"], in_memory
    assert '"run_in_background": {' not in json.dumps(asked.body)
    assert not {"ScheduleWakeup", "Workflow", "CronCreate", "task"} & {*asked.tools}


def test_under_deny_nothing_acts_but_the_turn_goes_on_reads_and_has_the_meshs_tools(site, agent):
    workspace = site.folder / "deny"
    before = sorted(workspace.rglob("*"))
    site.script(
        "egret",
        agent.write(workspace / "written", "x\n"),
        agent.shell("touch commanded"),
        *([agent.sub_agent("Find a snipe.")] if agent.sub_agent else []),
        agent.read(workspace / "notes.txt"),
        agent.mesh("delegate", worker="shout@laptop", prompt="a tern", task_id="child"),
        agent.mesh("wait_for_tasks", task_ids=["child"]),
        "I wait.",
        done("Heard."),
    )
    site.script("snipe", agent.shell("touch helped"), *[Reply("Found.")] * OFTEN)
    task = site.run("deny", "Feed the egret.")
    assert (task["outcome"], task["summary"]) == ("completed", "Heard."), task
    assert sorted(workspace.rglob("*")) == before
    assert task["notices"] and all(notice.startswith("permission was denied") for notice in task["notices"])
    last = site.asked("egret")[-1].text
    assert "a heron" in last and "A TERN" in last and ASK_FOR_RESULT not in last


def test_under_ask_an_edit_is_shown_with_its_diff_and_only_what_is_approved_happens(site, agent):
    workspace = site.folder / "ask"
    git(workspace, "init", "-q", "--initial-branch=main")
    git(workspace, "commit", "-qm", "Begin", "--allow-empty")
    edits = [agent.write(workspace / "yes", "a new line\n"), agent.write(workspace / "no", "x\n")]
    site.script("rail", *edits, *agent.unasked(), done())
    site.covey("task", "send", "ask@big", "Feed the rail.", "--id=asking")
    (first, *_), task = answering(site, "asking")
    assert "\n+a new line" in first and task["outcome"] == "completed", task
    assert (workspace / "yes").read_text() == "a new line\n"
    assert not (workspace / "no").exists() and not (workspace / "ran-unasked").exists()
    assert (workspace / "notes.txt").read_text() == "a heron\n" and git(workspace, "branch") == "* main\n"


def test_a_providers_error_fails_the_task(site, agent):
    site.script("coot", *[Error(400, f"the coot is malformed, {KEY}")] * OFTEN)
    task = site.run("allow", "Feed the coot.")
    assert (task["state"], task["reason_code"]) == ("failed", "agent_error"), task
    assert "the coot is malformed, [key removed]" in task["reason"]


def test_a_busy_provider_is_waited_out_and_nothing_is_done_twice(site, agent):
    def busy(request):
        if GO_ON in request.text:
            return done()
        # With these words and this header, no agent spends long on retries of its own.
        return Error(429, "Rate limit reached. Please retry in 600s.", headers={"retry-after": "0"})

    site.script("swift", agent.shell("echo once >>swift; echo $((6 * 7))swifts"), *[busy] * OFTEN)
    task = site.run("allow", "Feed the swift.")
    assert (task["outcome"], task["summary"]) == ("completed", "Done."), task
    assert (site.folder / "allow/swift").read_text() == "once\n" and "42swifts" in site.asked("swift")[-1].text


def test_an_answer_that_is_cut_off_is_not_completed(site, agent):
    site.script("wren", *[Reply("I will now", truncated=True)] * OFTEN)
    task = site.run("allow", "Feed the wren.")
    assert (task["outcome"], task["reason_code"]) in (("partial", ""), ("failed", "agent_max_tokens")), task


def test_a_stop_ends_the_agent_and_its_command(site, agent):
    begun = site.folder / "allow/begun"
    subprocess.run(["mkfifo", begun], check=True)
    site.script("lark", agent.shell("echo >begun; exec sleep 600"), Reply(hold=(never := threading.Event())))
    site.covey("task", "send", "allow@big", "Feed the lark.", "--id=stopped")
    begun.read_text()
    begun.unlink()
    running = turn_processes(site.big.process.pid)
    site.covey("task", "cancel", "stopped")
    assert site.covey("task", "wait", "stopped")["state"] == "cancelled"
    never.set()
    left = {process.pid for process in psutil.process_iter(["status"]) if process.info["status"] != "zombie"}
    assert running and not left & {process.pid for process in running}


def test_the_doctor_says_ok_only_while_the_provider_answers(site, agent):
    def finding():
        checks = site.covey("doctor", on=site.big)["checks"]
        return next(check for check in checks if check["check"] == "back end coder")

    for worker in ("allow", "ask", "deny"):
        site.covey("worker", "remove", worker, on=site.big)
    site.model.script("OK", when=is_work)
    assert finding()["result"] == "ok"
    site.model.script(*[Error(400, "the key is not valid")] * OFTEN, when=is_work)
    assert (found := finding())["result"] == "fail" and "the key is not valid" in found["text"]
