"""Reads a plan file, YAML or JSON, into the request that sends it."""

import difflib
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from covey.errors import CoveyError, InvalidArgument
from covey.limits import MAX_CANDIDATES, MAX_PRIORITY, MAX_REQUEST_BYTES
from covey.plan_tree import Node, check_size, compose, refusal
from covey.prompts import read_prompt
from covey.spans import time_limit_s
from covey.v1.task_pb2 import TaskSpec
from covey.v1.task_service_pb2 import PlannedTask, SendPlanRequest
from covey.words import TASK

__all__ = ["parse_plan", "read_plan"]

_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def read_plan(path: Path | str, *, prefix: str = "") -> SendPlanRequest:
    """Reads a plan file. A plan without an `id` is named after the file."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_REQUEST_BYTES + 1)
        check_size(len(data))
        text = data.decode("utf-8-sig")
    except OSError as error:
        raise InvalidArgument(f"Cannot read the plan {path}: {error.strerror}.", "Check the path.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidArgument(f"Line {line} of {path} is not UTF-8.", "Save the file as UTF-8.") from None
    return parse_plan(text, default_id=path.stem, prefix=prefix, folder=path.parent)


def parse_plan(text: str, *, default_id: str, prefix: str = "", folder: Path | None = None) -> SendPlanRequest:
    """`prefix` goes before the plan's id, its tasks' ids, and dependencies on those tasks.

    Each `prompt_file` is read from `folder`. Without one, the text can name no file.
    """
    check_size(len(text))
    check_size(len(text.encode(errors="replace")))
    reader = _PlanReader(prefix, folder)
    request = reader.plan(compose(text.removeprefix("\ufeff")), default_id)
    if reader.faults:
        raise refusal(reader.faults)
    return request


class _PlanReader:
    """Turns the tree into a request. It notes each fault and reads on, so that one refusal lists all."""

    def __init__(self, prefix: str, folder: Path | None) -> None:
        self._prefix, self._folder = prefix, folder
        self._hints: dict[tuple[str, int], str] = {}
        self.faults: set[tuple[int, str]] = set()

    def fault(self, node: Node, fault: str) -> None:
        self.faults.add((node.line, fault))

    def text(self, node: Node, name: str) -> str:
        if node.text is None:
            self.fault(node, f"{name} must be text; quote it if it holds brackets or ': '")
        return node.text or ""

    def word(self, node: Node, name: str) -> str:
        return "" if node.null else self.text(node, name)

    def title(self, node: Node, name: str) -> str:
        return " ".join(self.word(node, name).split())

    def prompt_file(self, node: Node, name: str) -> str:
        if not (path := self.id(node, name).strip()):
            return ""
        if self._folder is None:
            self.fault(node, f"{name} needs a plan that is read from a file")
            return ""
        try:
            return read_prompt(path, self._folder)
        except CoveyError as error:
            self.fault(node, error.message)
            return ""

    def id(self, node: Node, name: str) -> str:
        if node.text is not None and not node.text.strip():
            self.fault(node, f"{name} is empty")
        return self.text(node, name)

    def ids(self, node: Node, name: str) -> list[str]:
        if node.is_mapping:
            self.fault(node, f"{name} must be an id or a list of ids")
        if node.null or node.is_mapping:
            return []
        return [self.id(item, f"an id in {name}") for item in ([node] if node.items is None else node.items)]

    def flag(self, node: Node, name: str) -> bool:
        value = _FLAGS.get((node.text or "").lower())
        if value is None and not node.null:
            self.fault(node, f"{name} must be true or false")
        return bool(value)

    def seconds(self, node: Node, name: str) -> float:
        if node.null:
            return 0
        try:
            return time_limit_s(node.text or "")
        except ValueError as error:
            self.fault(node, f"{name} {error}")
            return 0

    def budget(self, node: Node, name: str) -> int:
        digits = "0" if node.null else (node.text or "").strip().replace("_", "")
        if not re.fullmatch(r"[0-9]{1,10}", digits) or int(digits) >= 2**32:
            self.fault(node, f"{name} must be a whole number below {2**32}, such as 50000")
            return 0
        return int(digits)

    def best_of(self, node: Node, name: str) -> int:
        digits = "0" if node.null else (node.text or "").strip()
        if not re.fullmatch(r"[0-9]{1,10}", digits) or int(digits) > MAX_CANDIDATES:
            self.fault(node, f"{name} must be a whole number up to {MAX_CANDIDATES}, such as 3")
            return 0
        return int(digits)

    def priority(self, node: Node, name: str) -> int:
        digits = "0" if node.null else (node.text or "").strip()
        if not re.fullmatch(r"[-+]?[0-9]{1,10}", digits) or abs(int(digits)) > MAX_PRIORITY:
            self.fault(node, f"{name} must be a whole number from -{MAX_PRIORITY} to {MAX_PRIORITY}, such as 10")
            return 0
        return int(digits)

    def effort(self, node: Node, name: str) -> str:
        if (word := self.word(node, name).lower()) not in ("", "low", "medium", "high"):
            self.fault(node, f"{name} must be low, medium or high")
        return word

    def labels(self, node: Node, name: str) -> dict[str, str]:
        return {key: self.text(value, f"the label {key!r}") for key, value in self.mapping(node, name).items()}

    def mapping(self, node: Node, name: str, known: Collection[str] = ()) -> dict[str, Node]:
        """With `known`, other keys are faults, and a hyphen in a key stands for an underscore."""
        if not node.is_mapping or node.items is None:
            if not node.null:
                self.fault(node, f"{name} must be a mapping of `key: value` pairs")
            return {}
        merged: dict[str, Node] = {}
        values: dict[str, Node] = {}
        lines: dict[str, int] = {}
        for key_node, value in zip(node.items[::2], node.items[1::2], strict=True):
            typed = self.text(key_node, f"a key in {name}")
            key = typed.replace("-", "_") if known else typed
            if key in lines:
                self.fault(key_node, f"{typed[:80]!r} is in {name} twice, first on line {lines[key]}")
            elif key == "<<":
                sources = [value] if value.is_mapping or value.items is None else value.items
                for source in reversed(sources):
                    merged.update(self.mapping(source, name, known))
            elif not known or key in known:
                values[key] = value
            elif key_node.text is not None:
                self.fault(key_node, f"unknown key {typed[:80]!r} in {name}; {self._hint(key[:80], known)}")
            lines.setdefault(key, key_node.line)
        return merged | values

    def _hint(self, key: str, known: Collection[str]) -> str:
        if (key, id(known)) not in self._hints:
            near = difflib.get_close_matches(key.lower(), known, n=1)
            hint = f"did you mean {near[0]!r}?" if near else f"the keys are {', '.join(known)}"
            self._hints[key, id(known)] = hint
        return self._hints[key, id(known)]

    def _spec_fields(self, values: dict[str, Node]) -> dict[str, Any]:
        if "prompt" in values and "prompt_file" in values:
            self.fault(values["prompt_file"], "give `prompt` or `prompt_file`, not both")
        return {_SPEC_KEYS[key][0]: _SPEC_KEYS[key][1](self, node, key) for key, node in values.items()}

    def _tasks(self, node: Node) -> Iterator[tuple[str, Node, dict[str, Node]]]:
        """Each task's id, its node, and its other keys."""
        if not node.items:
            self.fault(node, "a plan needs `tasks`: a list of tasks, or a mapping from id to task")
            return
        named = self.mapping(node, "tasks").items() if node.is_mapping else [(None, n) for n in node.items]
        lines: dict[str, int] = {}
        for key, task in named:
            values = self.mapping(task, "a task", TASK_KEYS)
            if not task.is_mapping and not task.null:
                continue
            id_node = values.pop("id", None) or Node(task.line, key or "")
            task_id = self.id(id_node, "the task's id")
            if key is not None and task_id != key:
                self.fault(id_node, f"the task {key[:80]!r} has another id inside it")
            elif task_id and task_id in lines:
                self.fault(id_node, f"the id {task_id[:80]!r} is used twice, first on line {lines[task_id]}")
            lines.setdefault(task_id, id_node.line)
            yield task_id, task, values

    def plan(self, root: Node, default_id: str) -> SendPlanRequest:
        top = self.mapping(root, "the plan", _PLAN_KEYS) if root.is_mapping else {"tasks": root}
        plan_id = self.id(top["id"], "the plan's id") if "id" in top else default_id
        request = SendPlanRequest(plan_id=self._prefix + plan_id)
        request.origin = self.word(top["origin"], "origin").strip() if "origin" in top else ""
        shared = self.mapping(top["defaults"], "defaults", _SPEC_KEYS) if "defaults" in top else {}
        defaults = self._spec_fields(shared)
        with_no_start = {key: value for key, value in defaults.items() if key not in ("base", "dirty")}
        tasks = list(self._tasks(top.get("tasks", Node(root.line))))
        own_ids = {task_id for task_id, _, _ in tasks}
        size_bytes = request.ByteSize()
        for task_id, node, values in tasks:
            own = self._spec_fields(values)
            # A task has one start, and its own goes before the default.
            fields = (with_no_start if own.get("base") or own.get("dirty") else defaults) | own
            prompt = next((keys[key] for keys in (values, shared) for key in _PROMPT_KEYS if key in keys), None)
            if prompt is None or (prompt.text is not None and not prompt.text.strip()):
                self.fault(node, f"the task {task_id[:80]!r} has no prompt")
            for key in _DEPENDENCY_KEYS:
                # A default dependency is meant for the other tasks, not for the one that it names.
                needed = (other for other in fields.get(key, ()) if other != task_id or key in values)
                fields[key] = [self._prefix + other if other in own_ids else other for other in needed]
            if (base := fields.get("base", "").removeprefix(TASK)) == task_id and "base" not in values:
                fields["base"], fields["worktree"] = "", True
            elif base and base in own_ids:
                fields["base"] = fields["base"].removesuffix(base) + self._prefix + base
            task = PlannedTask(task_id=self._prefix + task_id, spec=TaskSpec(**fields))
            task.stays = not fields.get("land", fields.get("worktree", True))
            size_bytes += task.ByteSize()
            check_size(size_bytes)
            request.tasks.append(task)
        check_size(request.ByteSize())
        return request


# A key of the file, the field of TaskSpec that it sets, and how its value is read.
_SPEC_KEYS: dict[str, tuple[str, Callable[[_PlanReader, Node, str], object]]] = {
    "worker": ("worker", _PlanReader.word),
    "prompt": ("prompt", _PlanReader.text),
    "prompt_file": ("prompt", _PlanReader.prompt_file),
    "title": ("title", _PlanReader.title),
    "after": ("after", _PlanReader.ids),
    "after_any": ("after_any", _PlanReader.ids),
    "required": ("required", _PlanReader.flag),
    "worktree": ("worktree", _PlanReader.flag),
    "review": ("review", _PlanReader.word),
    "base": ("base", _PlanReader.word),
    "dirty": ("dirty", _PlanReader.flag),
    "best_of": ("best_of", _PlanReader.best_of),
    "priority": ("priority", _PlanReader.priority),
    "land": ("land", _PlanReader.flag),
    "labels": ("labels", _PlanReader.labels),
    "timeout": ("timeout_s", _PlanReader.seconds),
    "type": ("type", _PlanReader.word),
    "due": ("due", _PlanReader.word),
    "channel": ("channel", _PlanReader.word),
    "model": ("model", _PlanReader.word),
    "effort": ("reasoning_effort", _PlanReader.effort),
    "max_tokens": ("max_tokens", _PlanReader.budget),
    "max_calls": ("max_calls", _PlanReader.budget),
}
_PROMPT_KEYS = ("prompt", "prompt_file")
_DEPENDENCY_KEYS = ("after", "after_any")
TASK_KEYS = ("id", *_SPEC_KEYS)
_PLAN_KEYS = ("id", "origin", "defaults", "tasks")
