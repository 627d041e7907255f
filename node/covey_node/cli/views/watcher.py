"""How watchers and notifications look to people."""

from collections.abc import Iterable, Sequence

from covey.endings import place_of
from covey.v1.task_pb2 import Waiting, WatchDecision
from covey.v1.watcher_pb2 import Notification, Proof, Watcher
from covey_node.cli.text import Cell, Line, Styled, bold, count, dim, fields, moment, table

_STYLE_OF_STATE = {"open": "cyan", "alerted": "yellow", "escalated": "red", "done": "green"}


def _state(watcher: Watcher) -> list[Cell]:
    why = watcher.closed_by or watcher.cause or ("waiting" if watcher.waiting.until else "")
    return [Styled(watcher.state, _STYLE_OF_STATE.get(watcher.state, "")), dim(f" ({why})" if why else "")]


def watcher_table(watchers: Sequence[Watcher]) -> list[Line]:
    rows = [
        (w.id, _state(w), w.task_id, place_of(w), dim(moment(w.due_at)), Styled(w.title, elastic=True))
        for w in watchers
    ]
    return table(rows, ("id", "state", "task", "worker", "due", "title"))


def watcher_details(watcher: Watcher) -> list[Line]:
    details: dict[str, Cell | Sequence[Line]] = {
        "state": [_state(watcher)],
        "reason": watcher.reason,
        "task": watcher.task_id + (f", attempt {watcher.attempt}" if watcher.attempt > 1 else ""),
        "worker": place_of(watcher),
        "type": watcher.type,
        "parent": watcher.parent_id,
        "due": moment(watcher.due_at),
        "waits for": waiting_text(watcher.waiting),
        "closes on": {"result": "a reply", "explicit": "a done signal"}.get(watcher.done_signal, ""),
        "required": watcher.required,
        "alerted": f"{moment(watcher.alerted_at)}, in task {watcher.alert_task_id}" if watcher.alerts else "",
        "escalated": moment(watcher.escalated_at),
        "closed": moment(watcher.closed_at),
        "evidence": _proof_text(watcher.evidence),
        "decision": decision_text(watcher.decision),
    }
    return [[bold(watcher.id), "  ", Styled(watcher.title, elastic=True)], *fields(details)]


def waiting_text(waiting: Waiting) -> str:
    return f"{waiting.what}, until {moment(waiting.until)}" if waiting.until else ""


def decision_text(decision: WatchDecision) -> str:
    if not decision.verdict:
        return ""
    chance = "" if decision.verdict == "failed" else f", probability {decision.probability:g}"
    effect = "the watcher was left off" if decision.left_off else decision.reason
    return f"{decision.verdict}{chance}, by {decision.model} in {decision.mode} mode" + (effect and f": {effect}")


def _proof_text(proof: Proof) -> str:
    counts = f"{proof.passed:,} passed, {proof.failed:,} failed" if proof.type == "test" else ""
    return "\n".join(filter(None, [f"{proof.type}  {counts or proof.url}".strip(), proof.text]))


def notification_lines(notifications: Iterable[Notification]) -> list[Line]:
    lines: list[Line] = []
    for each in notifications:
        remarks = [
            moment(each.created_at),
            "resolved" if each.resolved else "",
            f"sent to {count(each.targets_sent, 'target')}" if each.targets_sent else "",
            f"still trying {count(each.targets_pending, 'target')}" if each.targets_pending else "",
            f"could not reach {count(each.targets_failed, 'target')}" if each.targets_failed else "",
        ]
        mark = "  " if each.resolved else Styled("! ", "yellow")
        lines.append([mark, each.title, dim(f" · {' · '.join(filter(None, remarks))}")])
        lines += [
            ["  ", Styled(text, elastic=True)] for text in (each.text.split("\n") if each.plan_id else [each.text])
        ]
        if each.plan_id or not each.resolved:
            lines.append(["  ", Styled(each.action, "cyan")])
    return lines
