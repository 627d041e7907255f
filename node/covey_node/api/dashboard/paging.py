"""Lists that grow by "Load more". The address says how far, so a reload or a live update keeps the place."""

from dataclasses import dataclass
from typing import Any

from covey.methods import METHODS
from covey_node.api.dashboard.visit import Visit

PAGE_ROWS = 50
MAX_PAGES = 10


@dataclass(frozen=True, slots=True)
class Listing:
    rows: list[Any]
    unreachable: list[str]
    # The address that shows more, and whether it starts after these rows instead of adding to them.
    more: str
    moves_on: bool


async def listing(visit: Visit, method: str, request: Any, field: str, **filters: str) -> Listing:
    """For any method whose request has `page_size` and `page_token`, and whose answer has its rows in `field`."""
    pages, start = min(visit.query.number("pages") or 1, MAX_PAGES), visit.query.word("from")
    request.page_size, request.page_token = PAGE_ROWS, start
    rows, unreachable = list[Any](), set[str]()
    for _ in range(pages):
        page: Any = await visit.call(method, request, METHODS[method].response)
        rows += getattr(page, field)
        unreachable.update(getattr(page, "unreachable", ()))
        request.page_token = page.next_page_token
        if not page.next_page_token:
            return Listing(rows, sorted(unreachable), "", False)
    place = {"from": request.page_token} if pages == MAX_PAGES else {"from": start, "pages": pages + 1}
    return Listing(rows, sorted(unreachable), visit.here(**filters, **place), pages == MAX_PAGES)
