"""Turns templates into answers. Every value is escaped, and the policy lets only our own files run."""

import datetime
import functools
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from aiohttp import hdrs, web

from covey import endings
from covey.errors import NotFound
from covey.ids import new_id
from covey.terminal import unstyled
from covey.v1.task_pb2 import Task
from covey.words import ENDINGS, State
from covey_node.clock import Clock, in_stints
from covey_node.tasks.digest import clip

if TYPE_CHECKING:
    import jinja2

HOME = "/ui/"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_FOLDER = Path(__file__).parent
_STATIC = {file.name: file for file in (_FOLDER / "static").iterdir()}
_TONES = {
    "good": "completed verified approved chosen passed done satisfied accepted written linked landed",
    "busy": "running checking busy in_progress testing",
    "warn": "waiting interrupted partial blocked no_result alerted out_of_date indeterminate stale draining "
    "evidence_unavailable nothing_changed no_new_failures needs_approval unproven changes no_verdict sent_back",
    "bad": "failed timed_out rejected escalated unreachable missing down left_out",
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words.split()}


def url(path: str, /, **query: object) -> str:
    """Ids travel in the query, where no spelling of one can name another page."""
    given = urlencode({name: value for name, value in query.items() if value}, doseq=True)
    return f"{HOME}{path}?{given}" if given else f"{HOME}{path}"


async def prepare(template: str) -> None:
    """Compiling all of a page's templates at once, for its first visitor, would hold up everyone else."""
    await in_stints(Clock(), (_templates().get_template(name) for name in ("base.html", "parts.html", template)))


def html(template: str, http_status: int, /, **values: object) -> web.Response:
    text = _templates().get_template(template).render({"visit": None, "status": None} | values)
    return web.Response(text=text, status=http_status, content_type="text/html", headers=HEADERS)


async def static_file(request: web.Request) -> web.StreamResponse:
    if not (file := _STATIC.get(request.match_info["name"])):
        raise NotFound("there is no such file", "Reload the page.")
    return web.FileResponse(file, headers={**HEADERS, hdrs.CACHE_CONTROL: "no-cache"})


def _iso(at: float) -> str:
    return datetime.datetime.fromtimestamp(at, datetime.UTC).isoformat(timespec="milliseconds")


def _span(span_s: float) -> str:
    if span_s < 60:
        return f"{max(span_s, 0):.1f} s"
    minutes, seconds = divmod(int(span_s), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def _task_tone(task: Task) -> str:
    """Green only for what counts as completed, and for code only once it is verified."""
    return "warn" if endings.is_unproven(task) else _TONE_OF.get(endings.word_of(task), "calm")


@functools.cache
def _templates() -> "jinja2.Environment":
    """Made at the first page, so a node that serves only JSON never loads Jinja."""
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(url=url, new_id=new_id, ENDINGS=ENDINGS, STATES=list(State), endings=endings)
    templates.filters.update(
        iso=_iso,
        span=_span,
        clip=clip,
        unstyled=unstyled,
        number="{:,}".format,
        spaced=lambda word: word.replace("_", " "),
        task_tone=_task_tone,
        tone=lambda word: _TONE_OF.get(word, "calm"),
    )
    return templates
