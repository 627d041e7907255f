"""Reads a plan file, YAML or JSON, into the request that sends it."""

import difflib
import json
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from covey.errors import InvalidArgument, LimitExceeded
from covey.limits import MAX_PLAN_TASKS, MAX_REQUEST_BYTES, MAX_TIMEOUT_S, MIB
from covey.v1.task_pb2 import TaskSpec
from covey.v1.task_service_pb2 import PlannedTask, SendPlanRequest

_MAX_DEPTH = 20
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{}\n]|[^\s\[\]{},:]+')
_LOOKS_RIGHT = re.compile(r"(?m)(?:^ *+|:)\xa0|^[ \t]*+/[/*]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_SPAN_PART = re.compile(r"(\d{1,12}(?:\.\d+)?) *(ms|s|m|h|d) *")
_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_REMEDY = "Correct the plan file and send it again."


def read_plan(path: Path | str, *, prefix: str = "") -> SendPlanRequest:
    """Reads a plan file. A plan without an `id` is named after the file."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_REQUEST_BYTES + 1)
        _check_size(len(data))
        text = data.decode("utf-8-sig")
    except OSError as error:
        raise InvalidArgument(f"Cannot read the plan {path}: {error.strerror}.", "Check the path.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidArgument(f"Line {line} of {path} is not UTF-8.", "Save the file as UTF-8.") from None
    return parse_plan(text, default_id=path.stem, prefix=prefix)


def parse_plan(text: str, *, default_id: str, prefix: str = "") -> SendPlanRequest:
    """`prefix` goes before the plan's id, its tasks' ids, and dependencies on those tasks."""
    _check_size(len(text))
    _check_size(len(text.encode(errors="replace")))
    reader = _PlanReader(prefix)
    request = reader.plan(_compose(text.removeprefix("\ufeff")), default_id)
    if reader.faults:
        raise _refusal(reader.faults)
    return request


def _refusal(faults: Collection[tuple[int, str]]) -> InvalidArgument:
    count = "a fault" if len(faults) == 1 else f"{len(faults)} faults"
    listed = "".join(f"\n  line {line}: {fault}" for line, fault in sorted(faults))
    return InvalidArgument(f"The plan has {count}:{listed}", _REMEDY)


def _check_size(size_bytes: int) -> None:
    if size_bytes > MAX_REQUEST_BYTES:
        limit = f"{MAX_REQUEST_BYTES // MIB} MiB"
        raise LimitExceeded(f"A plan may hold {limit}, with its aliases and defaults written out.")


@dataclass(slots=True)
class _Node:
    """A scalar as typed, or the children of a list or a mapping, whose keys and values alternate."""

    line: int
    text: str | None = None
    null: bool = False
    items: "list[_Node] | None" = None
    is_mapping: bool = False
    size_bytes: int = 0


def _json_events(text: str) -> Iterator[tuple[int, Any]]:
    """YAML parsers refuse or alter some valid JSON, such as escaped emoji, and `json` gives no lines."""
    brackets = {
        "{": yaml.MappingStartEvent(None, None, True),
        "[": yaml.SequenceStartEvent(None, None, True),
        "}": yaml.MappingEndEvent(),
        "]": yaml.SequenceEndEvent(),
    }
    line = 1
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            line += 1
        elif token in brackets:
            yield line, brackets[token]
        elif token[0] == '"':
            value = json.loads(token) if "\\" in token else token[1:-1]
            if _SURROGATE.search(value):
                raise _refusal([(line, "the text holds half of a surrogate pair")])
            yield line, yaml.ScalarEvent(None, None, (False, True), value, style='"')
        else:
            yield line, yaml.ScalarEvent(None, None, (True, False), "" if token == "null" else token)


def _events(text: str) -> Iterator[tuple[int, Any]]:
    try:
        json.loads(text, object_pairs_hook=len, parse_int=len)
    except (ValueError, RecursionError):
        pass
    else:
        yield from _json_events(text)
        return
    if unfit := yaml.reader.Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, unfit.start()) + 1
        raise _refusal([(line, f"the character {unfit[0]!r} is not allowed in YAML")])
    try:
        for event in yaml.parse(text, _LOADER):
            yield (event.start_mark.line + 1 if event.start_mark else 1), event
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        context = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        # Quoting the line shows what an editor hides, such as a tab or a no-break space.
        typed = text.split("\n", line)[:line][-1].rstrip("\r")[:80]
        hint = "indent with spaces, and quote text that holds ': ' or starts with a symbol"
        if odd := _LOOKS_RIGHT.search(text):
            odd_line = text.count("\n", 0, odd.start()) + 1
            what = "a no-break space" if "\xa0" in odd[0] else "a comment that does not start with #"
            hint = f"line {odd_line} has {what}" if odd_line <= line else hint
        fault = f"not YAML or JSON at {typed!r}: {error.problem}{context} ({hint})"
        raise _refusal([(line, fault)]) from None


def _compose(text: str) -> _Node:
    """Builds the tree from events, so that a limit stops the parser at the place where it is passed."""
    siblings: list[_Node] = []
    parents: list[tuple[_Node, str | None, list[_Node]]] = []
    anchors: dict[str, _Node] = {}
    size_bytes = 0
    for line, event in _events(text):
        kind = type(event)
        if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
            raise _refusal([(line, f"{event.tag} is a YAML tag; quote text that starts with '!'")])
        if kind is yaml.ScalarEvent:
            null = event.value in ("", "~", "null") and not event.style and not event.tag
            node, anchor = _Node(line, event.value, null, size_bytes=len(event.value) + 2), event.anchor
            size_bytes += node.size_bytes
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if len(parents) == _MAX_DEPTH:
                raise _refusal([(line, "this is nested deeper than a plan can be")])
            node = _Node(line, is_mapping=kind is yaml.MappingStartEvent, size_bytes=size_bytes)
            parents.append((node, event.anchor, siblings))
            siblings = node.items = []
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            node, anchor, siblings = parents.pop()
            size_bytes += 2
            node.size_bytes = size_bytes - node.size_bytes
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise _refusal([(line, f"*{event.anchor} names no anchor that ends before it")])
            node, anchor = anchors[event.anchor], None
            size_bytes += node.size_bytes
        else:
            continue
        if anchor:
            anchors[anchor] = node
        siblings.append(node)
        _check_size(size_bytes)
        if len(siblings) > MAX_PLAN_TASKS * (2 if parents and parents[-1][0].is_mapping else 1):
            raise LimitExceeded(f"Line {line}: a plan may hold {MAX_PLAN_TASKS:,} tasks, and no longer list.")
    documents = [node for node in siblings if not node.null]
    if len(documents) > 1:
        raise _refusal([(documents[1].line, "a second document starts here; a file holds one plan")])
    return documents[0] if documents else _Node(1, "", null=True)


class _PlanReader:
    """Turns the tree into a request. It notes each fault and reads on, so that one refusal lists all."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._hints: dict[tuple[str, int], str] = {}
        self.faults: set[tuple[int, str]] = set()

    def fault(self, node: _Node, fault: str) -> None:
        self.faults.add((node.line, fault))

    def text(self, node: _Node, name: str) -> str:
        if node.text is None:
            self.fault(node, f"{name} must be text; quote it if it holds brackets or ': '")
        return node.text or ""

    def word(self, node: _Node, name: str) -> str:
        return "" if node.null else self.text(node, name)

    def id(self, node: _Node, name: str) -> str:
        if node.text is not None and not node.text.strip():
            self.fault(node, f"{name} is empty")
        return self.text(node, name)

    def ids(self, node: _Node, name: str) -> list[str]:
        if node.is_mapping:
            self.fault(node, f"{name} must be an id or a list of ids")
        if node.null or node.is_mapping:
            return []
        return [self.id(item, f"an id in {name}") for item in ([node] if node.items is None else node.items)]

    def flag(self, node: _Node, name: str) -> bool:
        value = _FLAGS.get((node.text or "").lower())
        if value is None and not node.null:
            self.fault(node, f"{name} must be true or false")
        return bool(value)

    def seconds(self, node: _Node, name: str) -> float:
        if node.null:
            return 0
        text = (node.text or "").strip()[:100]
        text += "s" if text[-1:].isdigit() and text.replace(".", "").isdigit() else ""
        if not text or _SPAN_PART.sub("", text):
            self.fault(node, f"{name} must be seconds or a span such as 30s, 5m or 2h")
            return 0
        span_s = sum(float(count) * _UNIT_S[unit] for count, unit in _SPAN_PART.findall(text))
        if span_s > MAX_TIMEOUT_S:
            self.fault(node, f"{name} may be at most {MAX_TIMEOUT_S // _UNIT_S['d']:.0f} days")
        return span_s

    def budget(self, node: _Node, name: str) -> int:
        digits = "0" if node.null else (node.text or "").strip().replace("_", "")
        if not re.fullmatch(r"[0-9]{1,10}", digits) or int(digits) >= 2**32:
            self.fault(node, f"{name} must be a whole number below {2**32}, such as 50000")
            return 0
        return int(digits)

    def effort(self, node: _Node, name: str) -> str:
        if (word := self.word(node, name).lower()) not in ("", "low", "medium", "high"):
            self.fault(node, f"{name} must be low, medium or high")
        return word

    def labels(self, node: _Node, name: str) -> dict[str, str]:
        return {key: self.text(value, f"the label {key!r}") for key, value in self.mapping(node, name).items()}

    def mapping(self, node: _Node, name: str, known: Collection[str] = ()) -> dict[str, _Node]:
        """With `known`, other keys are faults, and a hyphen in a key stands for an underscore."""
        if not node.is_mapping or node.items is None:
            if not node.null:
                self.fault(node, f"{name} must be a mapping of `key: value` pairs")
            return {}
        merged: dict[str, _Node] = {}
        values: dict[str, _Node] = {}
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

    def _spec_fields(self, values: dict[str, _Node]) -> dict[str, Any]:
        return {_SPEC_KEYS[key][0]: _SPEC_KEYS[key][1](self, node, key) for key, node in values.items()}

    def _tasks(self, node: _Node) -> Iterator[tuple[str, _Node, dict[str, _Node]]]:
        """Each task's id, its node, and its other keys."""
        if not node.items:
            self.fault(node, "a plan needs `tasks`: a list of tasks, or a mapping from id to task")
            return
        named = self.mapping(node, "tasks").items() if node.is_mapping else [(None, n) for n in node.items]
        lines: dict[str, int] = {}
        for key, task in named:
            values = self.mapping(task, "a task", _TASK_KEYS)
            if not task.is_mapping and not task.null:
                continue
            id_node = values.pop("id", None) or _Node(task.line, key or "")
            task_id = self.id(id_node, "the task's id")
            if key is not None and task_id != key:
                self.fault(id_node, f"the task {key[:80]!r} has another id inside it")
            elif task_id and task_id in lines:
                self.fault(id_node, f"the id {task_id[:80]!r} is used twice, first on line {lines[task_id]}")
            lines.setdefault(task_id, id_node.line)
            yield task_id, task, values

    def plan(self, root: _Node, default_id: str) -> SendPlanRequest:
        top = self.mapping(root, "the plan", _PLAN_KEYS) if root.is_mapping else {"tasks": root}
        plan_id = self.id(top["id"], "the plan's id") if "id" in top else default_id
        request = SendPlanRequest(plan_id=self._prefix + plan_id)
        shared = self.mapping(top["defaults"], "defaults", _SPEC_KEYS) if "defaults" in top else {}
        defaults = self._spec_fields(shared)
        tasks = list(self._tasks(top.get("tasks", _Node(root.line))))
        own_ids = {task_id for task_id, _, _ in tasks}
        size_bytes = request.ByteSize()
        for task_id, node, values in tasks:
            fields = defaults | self._spec_fields(values)
            prompt = values.get("prompt") or shared.get("prompt")
            if prompt is None or (prompt.text is not None and not prompt.text.strip()):
                self.fault(node, f"the task {task_id[:80]!r} has no prompt")
            for key in _DEPENDENCY_KEYS:
                # A default dependency is meant for the other tasks, not for the one that it names.
                needed = (other for other in fields.get(key, ()) if other != task_id or key in values)
                fields[key] = [self._prefix + other if other in own_ids else other for other in needed]
            task = PlannedTask(task_id=self._prefix + task_id, spec=TaskSpec(**fields))
            size_bytes += task.ByteSize()
            _check_size(size_bytes)
            request.tasks.append(task)
        _check_size(request.ByteSize())
        return request


# A key of the file, the field of TaskSpec that it sets, and how its value is read.
_SPEC_KEYS: dict[str, tuple[str, Callable[[_PlanReader, _Node, str], object]]] = {
    "worker": ("worker", _PlanReader.word),
    "prompt": ("prompt", _PlanReader.text),
    "after": ("after", _PlanReader.ids),
    "after_any": ("after_any", _PlanReader.ids),
    "required": ("required", _PlanReader.flag),
    "worktree": ("worktree", _PlanReader.flag),
    "labels": ("labels", _PlanReader.labels),
    "timeout": ("timeout_s", _PlanReader.seconds),
    "type": ("type", _PlanReader.word),
    "due": ("due", _PlanReader.word),
    "model": ("model", _PlanReader.word),
    "effort": ("reasoning_effort", _PlanReader.effort),
    "max_tokens": ("max_tokens", _PlanReader.budget),
    "max_calls": ("max_calls", _PlanReader.budget),
}
_DEPENDENCY_KEYS = ("after", "after_any")
_TASK_KEYS = ("id", *_SPEC_KEYS)
_PLAN_KEYS = ("id", "defaults", "tasks")
