"""The spans of a task.

`send` is made at the origin, and its context is stored in the assignment. Each `turn`, on whichever node, and
the origin's `task` are its children. No span is open between turns, so a restart leaves no hole in a trace.
"""

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from covey import endings
from covey.endings import place_of
from covey.v1.task_pb2 import TraceContext
from covey_node.store.transaction import Tx
from covey_node.tasks.rows import Row
from covey_node.workers.turn import ActiveTurn, Runner

_W3C = TraceContextTextMapPropagator()


class Spans:
    def __init__(self, provider: trace.TracerProvider, node: str) -> None:
        self._tracer, self._node = provider.get_tracer("covey"), node
        self._turns: dict[int, trace.Span] = {}

    async def around_turn(self, turn: ActiveTurn, run: Runner) -> None:
        with self._tracer.start_as_current_span(
            f"turn {turn.row.task.worker}",
            _context(turn.assignment.trace),
            SpanKind.CONSUMER,
            self._attributes(turn.row) | {"covey.turn": turn.number},
            # An exception's text may quote the prompt.
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            self._turns[turn.row.seq] = span
            try:
                await run(turn)
            except BaseException as error:
                span.set_status(StatusCode.ERROR, turn.stop_cause or getattr(error, "code", type(error).__name__))
                raise
            finally:
                del self._turns[turn.row.seq]

    def moment(self, tx: Tx, row: Row, name: str, facts: dict[str, str | float]) -> None:
        attributes = {**self._attributes(row), **facts}
        tx.after_commit(self._tracer.start_span(name, _context(row.assignment(tx).trace), attributes=attributes).end)

    def accepted(self, tx: Tx, row: Row) -> None:
        if row.sender:
            return
        assignment = row.assignment(tx)
        context = _context(assignment.trace)
        # A child that is in its parent's trace hangs from the turn that sent it.
        if turn := self._turns.get(row.parent or 0):
            named = trace.get_current_span(context).get_span_context()
            if not named.is_valid or named.trace_id == turn.get_span_context().trace_id:
                context = trace.set_span_in_context(turn)
        span = self._tracer.start_span(f"send {row.task.worker}", context, SpanKind.PRODUCER, self._attributes(row))
        carrier: dict[str, str] = {}
        _W3C.inject(carrier, trace.set_span_in_context(span))
        assignment.trace.CopyFrom(TraceContext(**carrier))
        row.store_assignment(tx, assignment)
        tx.after_commit(span.end)

    def ended(self, tx: Tx, row: Row) -> None:
        if row.sender:
            return
        task = row.task
        span = self._tracer.start_span(
            f"task {task.worker}",
            _context(row.assignment(tx).trace),
            attributes=self._attributes(row) | {"covey.state": task.state, "covey.outcome": task.outcome},
            start_time=int(task.created_at * 1e9),
        )
        if not endings.succeeded(task):
            span.set_status(StatusCode.ERROR, task.reason_code or task.outcome)
        tx.after_commit(span.end)

    def _attributes(self, row: Row) -> dict[str, str | int]:
        task = row.task
        return {
            "covey.task_id": task.task_id,
            "covey.attempt": task.attempt,
            "covey.node": self._node,
            "covey.worker": place_of(task),
        }


def _context(carried: TraceContext) -> Context:
    carrier = {"traceparent": carried.traceparent} | ({"tracestate": carried.tracestate} if carried.tracestate else {})
    return _W3C.extract(carrier, Context())
