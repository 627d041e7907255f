"""The worker of the chaos run. Its file of runs is evidence that does not pass through the node's store."""

import asyncio
import os

from covey import Client

FAIL, LONG, PARENT, PLAIN = "fail", "long", "parent", "plain"
ROLE = "crew"


def child_of(task_id, prompt):
    """Its id and its prompt."""
    return f"{task_id}child", prompt.replace(PARENT, PLAIN)


def report_for(prompt, node):
    # A long report crosses the link in several messages.
    lines = 2000 if prompt.startswith(LONG) else 1
    return "".join(f"{line} {prompt[::-1]} on {node}\n" for line in range(lines))


async def work(turn):
    if turn.number > 1:
        return report_for(turn.request, os.environ["CHAOS_NODE"])
    with open(os.environ["CHAOS_RUNS"], "ab", buffering=0) as runs:
        runs.write(f"{turn.task_id}\n".encode())
    kind, pause_ms, _ = turn.request.split()
    await asyncio.sleep(int(pause_ms) / 1000)
    if kind == FAIL:
        return "RESULT: failed"
    if kind == PARENT:
        task_id, prompt = child_of(turn.task_id, turn.request)
        async with Client() as covey:
            # In a turn it returns at once, and the task gets another when the child has ended.
            await covey.run(ROLE, prompt, task_id=task_id)
        return ""
    return report_for(turn.request, os.environ["CHAOS_NODE"])
