"""Checking a request as its caller wrote it, and telling whether two are the same."""

import hashlib
import time
from datetime import datetime

from covey import limits
from covey.errors import InvalidArgument, LimitExceeded
from covey.spans import span_s
from covey.v1.task_pb2 import TaskSpec
from covey.words import TASK

_TITLE_CHARS = 80
_WORDS = frozenset({"worker", "type", "due", "model", "reasoning_effort", "channel", "context", "review", "base"})
_EARLIEST_MS, _LATEST_S = 10**11, 32_503_680_000


def check_word(what: str, word: str) -> None:
    if len(word) > limits.MAX_ID_CHARS:
        raise LimitExceeded(
            f"{what} has {len(word):,} characters; the limit is {limits.MAX_ID_CHARS}", limit="max_id_chars"
        )
    if not word.isprintable() or word != word.strip():
        raise InvalidArgument(f"{what} {word!r} has a control character, or a space at one end")


def check_timeout(timeout_s: float) -> None:
    if not 0 <= timeout_s <= limits.MAX_TIMEOUT_S:
        raise InvalidArgument(f"timeout_s must be from 0 to {limits.MAX_TIMEOUT_S:,} (30 days)")


def check_prompt(prompt: str) -> None:
    if (size := len(prompt if prompt.isascii() else prompt.encode(errors="replace"))) > limits.MAX_PROMPT_BYTES:
        raise LimitExceeded(
            f"the prompt has {size:,} bytes; the limit is 1 MiB ({limits.MAX_PROMPT_BYTES:,} bytes)",
            "Put the material in a file that the worker can read.",
            limit="max_prompt_bytes",
        )


def both_ref_and_task(word: str) -> InvalidArgument:
    return InvalidArgument(
        f"the base {word} is both a ref of your repository and a task",
        f"Write {TASK}{word} for the task, or {word}~0 for the ref.",
    )


def check(task_id: str, spec: TaskSpec) -> None:
    if not task_id:
        raise InvalidArgument("task_id is missing")
    check_word("task_id", task_id)
    given = {field.name: value for field, value in spec.ListFields()}
    check_prompt(given.pop("prompt", ""))
    placed = "worker" in given or "labels" in given
    if not (placed or "follows" in given):
        raise InvalidArgument("the task names no worker, role or labels")
    if placed and "follows" in given:
        raise InvalidArgument("a follow-up goes to the worker of the task that it follows, so it names none")
    if "base" in given or "dirty" in given:
        if spec.base and spec.dirty:
            raise InvalidArgument("uncommitted changes are changes to HEAD, so a task cannot have both dirty and base")
        spec.worktree = True
    if "land" in given and placed:
        spec.worktree = True
    for name, value in given.items():
        if name in _WORDS:
            check_word(name, value)
            if name == "due":
                read_time(value, time.time())
        elif name == "timeout_s":
            check_timeout(value)
        elif name == "title" and (len(value) > limits.MAX_ID_CHARS or len(value.strip().splitlines()) != 1):
            raise InvalidArgument(f"a title is one line of at most {limits.MAX_ID_CHARS} characters")
        elif name == "priority" and abs(value) > limits.MAX_PRIORITY:
            raise InvalidArgument(f"priority must be from -{limits.MAX_PRIORITY} to {limits.MAX_PRIORITY}")
        elif name == "best_of":
            _check_best_of(spec)
        elif name == "labels" and len(value) > limits.MAX_LABELS:
            raise LimitExceeded(f"a task may ask for {limits.MAX_LABELS} labels", limit="max_labels")
        elif name in ("after", "after_any") and len(spec.after) + len(spec.after_any) > limits.MAX_DEPENDENCIES:
            raise LimitExceeded(f"a task may depend on {limits.MAX_DEPENDENCIES:,} others", limit="max_dependencies")


def _check_best_of(spec: TaskSpec) -> None:
    if spec.best_of > limits.MAX_CANDIDATES:
        raise InvalidArgument(f"best_of may be at most {limits.MAX_CANDIDATES}")
    if spec.follows or spec.context or spec.message:
        raise InvalidArgument("candidates have new sessions, so a follow-up, a conversation or a message has none")


def fingerprint(spec: TaskSpec, parent_id: str, sender: str, plan_id: str = "") -> bytes:
    context = f"\n{parent_id}\n{sender}\n{plan_id}".encode()
    return hashlib.blake2s(spec.SerializeToString(deterministic=True) + context).digest()


def title(prompt: str) -> str:
    line = prompt[:1000].lstrip().partition("\n")[0].rstrip()
    return line if len(line) <= _TITLE_CHARS else line[: _TITLE_CHARS - 1] + "…"


def read_time(text: str, now: float, what: str = "due") -> float:
    """A moment from ISO 8601 with a zone, milliseconds since 1970, or a span from now."""
    forms = "Write a span such as 30m or 2h, a time such as 2030-01-31T09:00Z, or milliseconds since 1970."
    if (ahead_s := span_s(text)) is not None:
        moment = now + ahead_s
    elif text.isascii() and text.isdigit():
        if int(text[:20]) < _EARLIEST_MS:
            raise InvalidArgument(f"{what} {text!r} is too small to be milliseconds since 1970", forms)
        moment = int(text[:20]) / 1000
    else:
        try:
            parsed = datetime.fromisoformat(text)
        except ValueError:
            raise InvalidArgument(f"{what} {text!r} cannot be read as a time", forms) from None
        if parsed.tzinfo is None:
            raise InvalidArgument(f"{what} {text!r} has no time zone", "End it with Z or an offset such as +01:00.")
        moment = parsed.timestamp()
    if not 0 < moment < _LATEST_S:
        raise InvalidArgument(f"{what} {text!r} is not between the years 1970 and 3000", forms)
    return moment
