"""Where a task runs, and in which of that worker's sessions."""

from typing import NamedTuple

from covey.ids import new_id

_MAIN_SESSION = "main"
_MESSAGE_SESSION = "messages"
WATCHERS_SESSION = "watchers"
SHARED_SESSIONS = (_MAIN_SESSION, _MESSAGE_SESSION, WATCHERS_SESSION)


class Place(NamedTuple):
    # A peer, or '' for this node.
    executor: str
    worker: str
    persistent: bool


def session_at(place: Place, *, is_message: bool) -> str:
    """For a task that continues no other. A peer chooses for itself."""
    if place.executor:
        return ""
    return _MAIN_SESSION if place.persistent else _MESSAGE_SESSION if is_message else new_id()
