"""A scripted coder, and a way to hold a check at a known point."""

import os

import tomlkit

from tests.cluster import until_task

# Line N of the prompt is the script of turn N. It keeps what it is told, and always claims success.
_SCRIPT = """
cd "$COVEY_SESSION_DIR"; if [ $COVEY_TURN = 1 ]; then grep -v '^#' > turns; else cat; fi; cd "$OLDPWD"
eval "$(sed -n ${COVEY_TURN}p "$COVEY_SESSION_DIR/turns")"
"""


def coder(role="coder", **more):
    command = ["sh", "-c", _SCRIPT]
    return {"command": command, "role": role, "empty_ok": True, "users": ["*"], "persistent": False} | more


def acceptance(*profiles):
    return {"enabled": True, "profiles": list(profiles)}


def declare(repo, *checks, **files):
    """A key whose value is None is left out."""
    checks = [{key: value for key, value in check.items() if value is not None} for check in checks]
    return repo.commit({".covey.toml": tomlkit.dumps({"checks": checks})} | files)


def gated_profile(name, cache, **more):
    """Each of its checks leaves a mark and then waits until `let_pass` is called."""
    cache.mkdir()
    os.mkfifo(cache / "started")
    os.mkfifo(cache / "go")
    command = ['echo > "$COVEY_CHECK_CACHE/started"; read _ < "$COVEY_CHECK_CACHE/go"']
    return {"name": name, "roles": [name], "command": command, "cache": str(cache)} | more


def await_start(cache):
    (cache / "started").read_text()


def let_pass(cache):
    (cache / "go").write_text("\n")


async def statuses(client, task):
    return [(decision.status, decision.reason_code) for decision in await client.checks.decisions(task.task_id)]


async def until_label(client, task, label):
    return await until_task(client, task.task_id, lambda task: task.verification.label == label)
