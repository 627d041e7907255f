"""The worker of the chaos run. Its file of runs is evidence that does not pass through the node's store."""

import asyncio
import os

FAIL, LONG, PLAIN = "fail", "long", "plain"


def report_for(prompt, node):
    # A long report crosses the link in several messages.
    lines = 2000 if prompt.startswith(LONG) else 1
    return "".join(f"{line} {prompt[::-1]} on {node}\n" for line in range(lines))


async def work(turn):
    with open(os.environ["CHAOS_RUNS"], "ab", buffering=0) as runs:
        runs.write(f"{turn.task_id}\n".encode())
    kind, pause_ms, _ = turn.request.split()
    await asyncio.sleep(int(pause_ms) / 1000)
    if kind == FAIL:
        return "RESULT: failed"
    return report_for(turn.request, os.environ["CHAOS_NODE"])
