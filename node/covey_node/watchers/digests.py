"""Words notifications as one message that a service takes whole, and shows as text. Importing it loads apprise."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from apprise import NotifyBase, NotifyFormat, OverflowMode
from apprise.conversion import convert_between

from covey.v1.watcher_pb2 import Notification
from covey_node.tasks.digest import clip

_SEE_ALL = "covey watcher notifications"
_SHORTENED_CHARS = (800, 400, 200, 100, 50)
# What apprise puts around a title that it moves into the body.
_SPARE_BYTES = 12

# Services go by the names of apprise's classes. This one shows less than apprise lets through.
_LOWER_LIMITS = {"NotifyNtfy": 4096}
# These pass text on as data.
_VERBATIM = {"NotifyJSON", "NotifyXML", "NotifyForm", "NotifyEmail", "NotifyMQTT", "NotifyAMQP", "NotifySyslog"}
# These render Markdown in what apprise sends them as plain text. Not all know its escapes, but all know a code block.
_RENDERING = {
    "NotifyDiscord",
    "NotifyFluxer",
    "NotifyMattermost",
    "NotifyNextcloudTalk",
    "NotifyRevolt",
    "NotifyRyver",
    "NotifyZulip",
}
# For these apprise itself makes a ping of any @, also of that in `worker@node`.
_PINGING = {"NotifyDiscord", "NotifyFluxer"}

_NO_WIDTH = "\u200b"
_MENTION = re.compile(r"(?<![^\W_])@|@(?=everyone|here|all|channel|room)|<(?=[!@#]|at\b|users/)", re.IGNORECASE)
_FENCE = re.compile(r"`(?=``)|~(?=~~)")
# apprise escapes no title.
_PLAIN_TITLE = re.compile(r"(?:[^\W_]|[ .-])+")


class Digest(NamedTuple):
    title: str
    body: str


def digest(service: NotifyBase, node: str, first: Sequence[Notification], count: int) -> Digest:
    """The fullest that fits, of `count` notifications. Whatever it leaves out, it says where to read."""
    kinds = {kind.__name__ for kind in type(service).__mro__}
    headline = "1 thing needs you" if count == 1 else f"{count:,} things need you"
    title = f"Covey on {node}: {headline}"
    if count == 1 and (kinds & _VERBATIM or _PLAIN_TITLE.fullmatch(first[0].title)):
        named = f"Covey on {node}: {first[0].title}"
        title = named if len(named.encode()) <= (service.title_maxlen or service.body_maxlen // 4) else title
    bodies = _bodies(first, count)
    if not kinds & _VERBATIM:
        fenced = bool(kinds & _RENDERING) and service.resolve_format(NotifyFormat.TEXT) == NotifyFormat.TEXT
        bodies = (_as_text(body, fenced, bool(kinds & _PINGING)) for body in bodies)
    drafts = (Digest(title, body) for body in bodies)
    return next((draft for draft in drafts if _fits(service, draft)), Digest("", f"{headline}: {_SEE_ALL}"))


def _bodies(first: Sequence[Notification], count: int) -> Iterator[str]:
    """From the longest to the shortest."""
    for shown in range(len(first), 0, -1):
        parts = [f"{each.title}\n{each.text}\n{each.action}" for each in first[:shown]]
        yield "\n\n".join(parts + [f"And {count - shown:,} more: {_SEE_ALL}"] * (count > shown))
    rest = f"And {count - 1:,} more: {_SEE_ALL}" if count > 1 else f"In full: {_SEE_ALL}"
    for chars in _SHORTENED_CHARS:
        yield f"{first[0].title}\n{clip(first[0].text, chars)}\n{rest}"
    yield f"{first[0].title}\n{rest}"


def _as_text(body: str, fenced: bool, pinging: bool) -> str:
    """A character of no width keeps a mention from firing, and a fence from ending the block."""
    body = _MENTION.sub(rf"\g<0>{_NO_WIDTH}", body)
    if pinging:
        body = re.sub(f"@(?!{_NO_WIDTH})", f"@{_NO_WIDTH}", body)
    return "```\n" + _FENCE.sub(rf"\g<0>{_NO_WIDTH}", body) + "\n```" if fenced else body


def _fits(service: NotifyBase, draft: Digest) -> bool:
    """As it is sent, with its escapes. In bytes, since services count in different units and none in a smaller one."""
    text = draft.body
    if service.title_maxlen <= 0 or service.overflow_amalgamate_title:
        text = f"{draft.title}\n{text}"
    if 0 < service.body_max_line_count <= text.count("\n"):
        return False
    if service.overflow_mode == OverflowMode.SPLIT:
        return True
    form = service.resolve_format(NotifyFormat.TEXT)
    sent = service.dialect_convert(convert_between(NotifyFormat.TEXT, form, text), form)  # type: ignore[no-untyped-call]
    pings = " ".join(getattr(service, "ping", ()))
    return bool(
        len((sent + pings).encode()) + _SPARE_BYTES <= _LOWER_LIMITS.get(type(service).__name__, service.body_maxlen)
    )
