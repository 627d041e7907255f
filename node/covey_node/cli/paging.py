"""The options and the loop of every command that lists records a page at a time."""

import shlex
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

import click

from covey.limits import MAX_LIST_PAGE
from covey_node.cli.inputs import POSITIVE, UINT32_MAX
from covey_node.cli.kit import stacked
from covey_node.cli.printing import answer, note
from covey_node.cli.text import Line, Styled, dim, some


class Page(Protocol):
    next_page_token: str


P = TypeVar("P", bound=Page)
R = TypeVar("R")

_DEFAULT_LIMIT = 50

paged = stacked(
    click.option("--limit", type=POSITIVE, metavar="N", help=f"At most this many. [default: {_DEFAULT_LIMIT}]"),
    click.option("--page-token", default="", metavar="TOKEN", help="Go on where an earlier list stopped."),
    click.option("--all", "everything", is_flag=True, help="Every page."),
)


async def print_list(
    fetch: Callable[..., Awaitable[P]],
    records_of: Callable[[P], Iterable[R]],
    view: Callable[[Sequence[R]], Iterable[Line]],
    empty: str,
    /,
    *,
    limit: int | None = None,
    page_token: str = "",
    everything: bool = False,
    **filters: Any,
) -> None:
    """Takes the options of `paged`, and hands all others to `fetch`."""
    limit = limit or (UINT32_MAX if everything else _DEFAULT_LIMIT)
    records, unreachable = list[R](), set[str]()
    while True:
        page = await fetch(page_size=min(limit - len(records), MAX_LIST_PAGE), page_token=page_token, **filters)
        records += records_of(page)
        unreachable.update(getattr(page, "unreachable", ()))
        if not (page_token := page.next_page_token) or len(records) >= limit:
            break
    answer(records, lambda: view(records), empty=empty)
    note_unreachable(unreachable)
    if page_token:
        note(dim(f"There are more: add --all, or --page-token {shlex.quote(page_token)}"))


def note_unreachable(nodes: Iterable[str]) -> None:
    if names := sorted(nodes):
        note(Styled(f"Those on {some(names)} are missing: unreachable.", "yellow"))
