"""The tools for memory and standing notes."""

import dataclasses
from datetime import UTC, datetime
from typing import Any

from pydantic import Field

from covey.v1.memory_pb2 import Memories, Memory, Notes, RecallRequest, RememberRequest, ReviseNotesRequest
from covey_node.operations.tools.definition import Arguments, Call, as_json, fields_of, tool, workers
from covey_node.tasks.briefing import OBSERVED
from covey_node.users.callers import Caller, is_nobody


def _users(caller: Caller) -> bool:
    return not is_nobody(caller.scope)


def _shown(memory: Memory) -> dict[str, Any]:
    saved = datetime.fromtimestamp(memory.created_at, UTC).isoformat(timespec="seconds")
    return fields_of(memory, "id", "text", "basis", "task_id", "worker", "session", "files", "commit") | {
        "saved": saved
    }


class Fact(Arguments):
    text: str
    """One fact, in words that stand alone."""
    files: tuple[str, ...] = ()
    """The files that it comes from."""
    commit: str = ""
    """The id of the commit that it is about. A worker leaves it out."""


@tool(offered_to=_users)
async def remember(call: Call, given: Fact) -> str:
    """Save a fact for this user's later work, by any agent on this machine. Never save a secret."""
    # An outside agent holds the user's token, but these are its own words.
    as_agent = dataclasses.replace(call, caller=dataclasses.replace(call.caller, in_person=False))
    request = RememberRequest(key=call.id, text=given.text, files=given.files, commit=given.commit)
    return as_json(remembered=(await as_agent.ask("Remember", request, Memory)).id)


class Search(Arguments):
    query: str = ""
    """A few plain words. Leave it out for the newest entries."""
    limit: int = Field(default=5, ge=1, le=20)
    node: str = ""
    """Search another machine's memory."""


@tool(read_only=True, offered_to=_users)
async def recall(call: Call, given: Search) -> str:
    """Search what was saved for this user. An entry's basis is `check` if its task passed the user's tests, and
    otherwise someone's word."""
    found = await call.ask("Recall", RecallRequest(query=given.query, limit=given.limit, node=given.node), Memories)
    return as_json(note=OBSERVED, memories=[_shown(memory) for memory in found.memories], total=found.total)


class NewNotes(Arguments):
    text: str
    """The whole new text, of up to 8,000 characters."""


@tool(offered_to=lambda caller: workers(caller) and _users(caller))
async def revise_notes(call: Call, given: NewNotes) -> str:
    """Replace your standing notes for this user, which you are shown in later turns."""
    return as_json(saved_chars=len((await call.ask("ReviseNotes", ReviseNotesRequest(text=given.text), Notes)).text))


TOOLS = (remember, recall, revise_notes)
