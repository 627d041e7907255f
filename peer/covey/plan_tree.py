"""A plan's YAML or JSON as a tree in which each value is the text that was typed, with its line."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from covey.errors import InvalidArgument, LimitExceeded
from covey.limits import MAX_PLAN_TASKS, MAX_REQUEST_BYTES, MIB

_MAX_DEPTH = 20
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{}\n]|[^\s\[\]{},:]+')
_LOOKS_RIGHT = re.compile(r"(?m)(?:^ *+|:)\xa0|^[ \t]*+/[/*]")
_FOREIGN_START = re.compile(r"\s*+(?:/[/*]|(```))")
_SURROGATE = re.compile("[\ud800-\udfff]")
_REMEDY = "Correct the plan file and send it again."


def refusal(faults: Collection[tuple[int, str]]) -> InvalidArgument:
    count = "a fault" if len(faults) == 1 else f"{len(faults)} faults"
    listed = "".join(f"\n  line {line}: {fault}" for line, fault in sorted(faults))
    return InvalidArgument(f"The plan has {count}:{listed}", _REMEDY)


def check_size(size_bytes: int) -> None:
    if size_bytes > MAX_REQUEST_BYTES:
        limit = f"{MAX_REQUEST_BYTES // MIB} MiB"
        raise LimitExceeded(f"A plan may hold {limit}, with its aliases and defaults written out.")


@dataclass(slots=True)
class Node:
    """A scalar as typed, or the children of a list or a mapping, whose keys and values alternate."""

    line: int
    text: str | None = None
    null: bool = False
    items: "list[Node] | None" = None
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
                raise refusal([(line, "the text holds half of a surrogate pair")])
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
        raise refusal([(line, f"the character {unfit[0]!r} is not allowed in YAML")])
    # YAML would read such a comment, and all that follows it, as one piece of text.
    if comment := _FOREIGN_START.match(text):
        what = "the Markdown fence" if comment[1] else "this comment: a plan's comments start with #"
        raise refusal([(comment[0].count("\n") + 1, f"remove {what}")])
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
        raise refusal([(line, fault)]) from None


def compose(text: str) -> Node:
    """Builds the tree from events, so that a limit stops the parser at the place where it is passed."""
    siblings: list[Node] = []
    parents: list[tuple[Node, str | None, list[Node]]] = []
    anchors: dict[str, Node] = {}
    size_bytes = 0
    for line, event in _events(text):
        kind = type(event)
        if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
            raise refusal([(line, f"{event.tag} is a YAML tag; quote text that starts with '!'")])
        if kind is yaml.ScalarEvent:
            null = event.value in ("", "~", "null") and not event.style and not event.tag
            node, anchor = Node(line, event.value, null, size_bytes=len(event.value) + 2), event.anchor
            size_bytes += node.size_bytes
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if len(parents) == _MAX_DEPTH:
                raise refusal([(line, "this is nested deeper than a plan can be")])
            node = Node(line, is_mapping=kind is yaml.MappingStartEvent, size_bytes=size_bytes)
            parents.append((node, event.anchor, siblings))
            siblings = node.items = []
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            node, anchor, siblings = parents.pop()
            size_bytes += 2
            node.size_bytes = size_bytes - node.size_bytes
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise refusal([(line, f"*{event.anchor} names no anchor that ends before it")])
            node, anchor = anchors[event.anchor], None
            size_bytes += node.size_bytes
        else:
            continue
        if anchor:
            anchors[anchor] = node
        siblings.append(node)
        check_size(size_bytes)
        if len(siblings) > MAX_PLAN_TASKS * (2 if parents and parents[-1][0].is_mapping else 1):
            raise LimitExceeded(f"Line {line}: a plan may hold {MAX_PLAN_TASKS:,} tasks, and no longer list.")
    documents = [node for node in siblings if not node.null]
    if len(documents) > 1:
        raise refusal([(documents[1].line, "a second document starts here; a file holds one plan")])
    return documents[0] if documents else Node(1, "", null=True)
