"""A check's large report, on a whole node. This test counts allocations, never time."""

import tracemalloc

from covey_node.clock import Clock
from tests.app.in_process import serving
from tests.cluster import SH, Node

CASE = "<testcase classname='t' name='a'/>"
WRITE = f'{{ echo "<testsuite>"; yes "{CASE}" | head -n $(cat count); echo "</testsuite>"; }} > "$COVEY_TEST_REPORT"'


async def test_a_large_junit_report_takes_less_of_the_nodes_memory_than_its_size(tmp_path):
    profile = {"name": "unit", "roles": ["coder"], "command": WRITE, "report": "pytest-junit"}
    checks = {"enabled": True, "profiles": [profile]}
    node = Node(tmp_path / "a", "a", workers={"coder": SH | {"role": "coder"}}, task_acceptance=checks)
    async with serving(node, Clock()) as (_, client):
        # The first loads all that a check needs.
        for count in (2000, 150_000):
            tracemalloc.start()
            try:
                task = await client.run("coder", f"echo {count} > count; echo done")
                _, peak_bytes = tracemalloc.get_traced_memory()
            finally:
                tracemalloc.stop()
            assert (task.state, task.verification.checks[-1].tests_run) == ("completed", count)
    assert peak_bytes < count * len(CASE)
