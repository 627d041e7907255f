"""Agents for tests: the scripted one on the official SDK, and shell scripts that print its messages."""

import json
import shlex
import sys
from pathlib import Path

from tests.cluster import until_task

RESULT = "RESULT: completed"
AGENT = [sys.executable, str(Path(__file__).with_name("scripted_agent.py"))]


def agent(*flags, **more):
    worker = {"runner": "acp", "command": [*AGENT, *flags], "sandbox": "off", "users": ["*"], "persistent": False}
    return worker | more


def do(script):
    return f"<do>{script}</do>"


def prints(line):
    return f"printf '%s\\n' {shlex.quote(line)}"


def canned(*answers, then=":", **more):
    """Prints one answer for each line that it reads. It starts at once, and can say what the SDK would not.

    Afterwards it gives a result if it is asked for one, or to go on.
    """
    script = "".join(f"read -r line; {prints(answer)}; " for answer in answers) + then
    number = '$(echo "$line" | grep -oE \'"id": [0-9]+\' | head -n 1 | cut -c 7-)'
    result = f"{prints(chunk(RESULT))}; printf '{ending(id='N')}\\n' {number}".replace('"N"', "%s")
    obliging = f"while read -r line; do case $line in *'has no `RESULT:`'* | *'was denied'*) {result};; esac; done"
    return agent(command=["sh", "-c", f"{script}; {obliging}"], **more)


def said(task):
    """Its report, without the result that its agent had to be asked for."""
    return task.report.removesuffix(RESULT).removesuffix("\n")


def message(**fields):
    return json.dumps({"jsonrpc": "2.0", **fields})


def update(session="s", **fields):
    return message(method="session/update", params={"sessionId": session, "update": fields})


def chunk(text, **fields):
    return update(sessionUpdate="agent_message_chunk", content={"type": "text", "text": text}, **fields)


def ending(stop_reason="end_turn", id=2, **more):
    return message(id=id, result={"stopReason": stop_reason, **more})


HELLO = message(id=0, result={"protocolVersion": 1, "agentCapabilities": {"loadSession": True}})
OPENED = message(id=1, result={"sessionId": "s"})


async def until_asked(client, task_id, count=1, other_than=None):
    """Waits until the task shows this many requests for permission, and returns them."""

    def shown(task):
        assert not task.ended_at, task
        return len(task.attention) == count and other_than not in [*task.attention]

    task = await until_task(client, task_id, shown)
    return list(task.attention)
