"""Trace context across real nodes, with the OpenTelemetry SDK and without."""

import asyncio
import json
import re
import signal

from tests.cluster import python_worker
from tests.http.web import Web, with_http

TRACE_ID, CALLER_SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE_ID}-{CALLER_SPAN}-01"
WORKERS = {"script": python_worker("script")}


def send(node, task_id, worker, script, traceparent):
    body = {"task_id": task_id, "spec": {"worker": worker, "prompt": script}, "wait": True}
    return Web(node).post("/v1/tasks", body, headers={"traceparent": traceparent, "tracestate": "shop=7"})


def delegating(worker, script):
    return f"""
if turn.number == 1:
    await covey.send({worker!r}, {script!r}, task_id=turn.task_id + '-child', required=True)
return 'done'
"""


def exported(node):
    """The console exporter prints each span as indented JSON."""
    return [json.loads(text) for text in re.findall(r"^\{$.*?^\}$", node.welcome, re.MULTILINE | re.DOTALL)]


async def test_one_trace_covers_a_delegation_across_two_nodes(cluster):
    traced = {"workers": WORKERS, "env": {"OTEL_TRACES_EXPORTER": "console"}}
    a, b = cluster.mesh(a=with_http(**traced), b=traced)
    assert (await send(a, "top", "script@b", delegating("script@a", "return 'ok'"), TRACEPARENT)).status == 200
    assert (await send(a, "lone", "script@a", "raise ValueError('private')", "nonsense")).status == 200
    for node in (a, b):
        assert await asyncio.to_thread(node.kill, signal.SIGTERM) == 0
        # What it printed last is read on another thread, which closes the pipe when it is done.
        while not node.process.stdout.closed:
            await asyncio.sleep(0.01)

    def label(span):
        about = span["attributes"]
        return f"{span['name'].split()[0]} {about['covey.task_id']} on {about['covey.node']}"

    spans = exported(a) + exported(b)
    labels = {span["context"]["span_id"]: label(span) for span in spans} | {f"0x{CALLER_SPAN}": "the caller"}
    ours = [span for span in spans if span["context"]["trace_id"] == f"0x{TRACE_ID}"]
    assert {label(span): labels[span["parent_id"]] for span in ours} == {
        "send top on a": "the caller",
        "task top on a": "send top on a",
        "turn top on b": "send top on a",
        "send top-child on b": "turn top on b",
        "task top-child on b": "send top-child on b",
        "turn top-child on a": "send top-child on b",
    }
    assert all("shop" in span["context"]["trace_state"] for span in ours)
    lone = {label(span): span for span in spans if span not in ours}
    assert lone["send lone on a"]["parent_id"] is None
    assert [lone[f"{name} lone on a"]["status"]["status_code"] for name in ("turn", "task")] == ["ERROR", "ERROR"]
    assert "private" not in json.dumps(spans)


async def test_with_no_exporter_the_context_still_travels_and_is_no_part_of_the_request(cluster):
    a, _ = cluster.mesh(a=with_http(workers=WORKERS, env={"OTEL_TRACES_EXPORTER": "missing"}), b={"workers": WORKERS})
    script = delegating("script@a", "return turn.assignment.trace.traceparent")
    for traceparent in (TRACEPARENT, TRACEPARENT.replace("4bf9", "1111")):
        assert (await send(a, "top", "script@b", script, traceparent)).ok["task"]["state"] == "completed"
    assert (await Web(a).get("/v1/tasks/top-child")).ok["report"] == TRACEPARENT
    assert "There will be no traces: there is no exporter missing" in a.log()


SILENT_EXPORTER = """
import threading
from opentelemetry.sdk.trace.export import SpanExporter

class Silent(SpanExporter):
    def export(self, spans):
        threading.Event().wait()

    def shutdown(self):
        threading.Event().wait()
"""


async def test_a_collector_that_never_answers_does_not_hold_up_a_stop(cluster, tmp_path):
    (about := tmp_path / "silent-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: silent\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[opentelemetry_traces_exporter]\nsilent = silent:Silent\n")
    (tmp_path / "silent.py").write_text(SILENT_EXPORTER)
    node = cluster.node(workers=WORKERS, env={"OTEL_TRACES_EXPORTER": "silent", "PYTHONPATH": str(tmp_path)})
    async with node.client() as covey:
        await covey.run("script", "return 'ok'")
    assert await asyncio.to_thread(node.kill, signal.SIGTERM) == 0
    assert "the last spans may be lost" in node.log()
