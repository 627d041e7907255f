"""Agents for tests: the scripted one on the official SDK, and shell scripts that print its messages."""

import json
import shlex
import sys
from pathlib import Path

from tests.cluster import until_task

AGENT = [sys.executable, str(Path(__file__).with_name("scripted_agent.py"))]


def agent(*flags, **more):
    worker = {"runner": "acp", "command": [*AGENT, *flags], "sandbox": "off", "users": ["*"], "persistent": False}
    return worker | more


def do(script):
    return f"<do>{script}</do>"


def prints(line):
    return f"printf '%s\\n' {shlex.quote(line)}"


def canned(*answers, then="cat >/dev/null", **more):
    """Prints one answer for each line that it reads. It starts at once, and can say what the SDK would not."""
    script = "".join(f"read -r line; {prints(answer)}; " for answer in answers) + then
    return agent(command=["sh", "-c", script], **more)


def message(**fields):
    return json.dumps({"jsonrpc": "2.0", **fields})


def update(session="s", **fields):
    return message(method="session/update", params={"sessionId": session, "update": fields})


def chunk(text, **fields):
    return update(sessionUpdate="agent_message_chunk", content={"type": "text", "text": text}, **fields)


def ending(stop_reason="end_turn"):
    return message(id=2, result={"stopReason": stop_reason})


HELLO = message(id=0, result={"protocolVersion": 1, "agentCapabilities": {"loadSession": True}})
OPENED = message(id=1, result={"sessionId": "s"})


async def until_asked(client, task_id, count=1, other_than=None):
    """Waits until the task shows this many requests for permission, and returns them."""

    def shown(task):
        assert not task.ended_at, task
        return len(task.attention) == count and other_than not in [*task.attention]

    task = await until_task(client, task_id, shown)
    return list(task.attention)
