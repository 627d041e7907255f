"""An agent's tool calls, as far as a user needs them to answer a request for permission."""

import difflib
import json
from collections.abc import Iterator
from typing import Any

MESH_SERVER = "covey"

Call = dict[str, Any]

_REMEMBERED = 32
_FIELDS = ("title", "name", "kind", "rawInput", "locations")
_MOST_COMPARED_LINES = 10_000


class Calls:
    """A request may name its call by id alone, and leave the rest to earlier updates."""

    def __init__(self) -> None:
        self._known: dict[str, Call] = {}

    def merged(self, update: Call) -> Call:
        key = str(update.get("toolCallId"))
        call = self._known.pop(key, {}) | {name: update[name] for name in _FIELDS if update.get(name)}
        if isinstance(meta := update.get("_meta"), dict):
            call["_meta"] = call.get("_meta", {}) | meta
        if edits := list(_edits(update.get("content"))):
            call["edits"] = edits
        self._known[key] = call
        if len(self._known) > _REMEMBERED:
            del self._known[next(iter(self._known))]
        return call


def is_mesh_tool(call: Call) -> bool:
    """Only by fields that the agent's own code fills in. The model chooses titles and arguments."""
    match call:
        case {"_meta": {"claudeCode": {"toolName": str(name)}}}:
            return name.startswith(f"mcp__{MESH_SERVER}__")
        case {"_meta": {"gemini-cli": {"mcp": {"server_name": server}}}}:
            return bool(server == MESH_SERVER)
        case {"_meta": {"is_mcp_tool_call": True}, "rawInput": {"server": server}}:
            return bool(server == MESH_SERVER)
    return False


def described(call: Call) -> str:
    """Comparing large files takes a while, so call it in a thread."""
    title, edits = str(call.get("title", "")), call.get("edits", ())
    arguments = None if edits and call.get("kind", "edit") == "edit" else call.get("rawInput")
    if not (arguments or edits) and isinstance(places := call.get("locations"), list):
        arguments = [place.get("path") for place in places if isinstance(place, dict)]
    heading = f"{title} {json.dumps(arguments, ensure_ascii=False)}" if arguments else title
    lines = [heading.strip(), *(line for edit in edits for line in _diff(*edit))]
    return "\n".join(filter(None, lines)) or "a tool call that it did not describe"


def _edits(content: object) -> Iterator[tuple[str, str, str]]:
    for part in content if isinstance(content, list) else ():
        match part:
            case {"type": "diff", "path": str(path)}:
                yield path, str(part.get("oldText") or ""), str(part.get("newText") or "")


def _diff(path: str, old: str, new: str) -> list[str]:
    before, after = old.splitlines(), new.splitlines()
    if len(before) + len(after) > _MOST_COMPARED_LINES:
        return [f"{path}: {len(before):,} lines become {len(after):,}, too many to compare; the change is NOT SHOWN"]
    return [f"{path}:", *list(difflib.unified_diff(before, after, lineterm=""))[2:]]
