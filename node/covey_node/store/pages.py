"""Reads the two fields with which a caller pages through any list."""

import re

from covey.errors import InvalidArgument, LimitExceeded
from covey.limits import MAX_LIST_PAGE


def size_of(page_size: int, default: int = 50) -> int:
    if page_size > MAX_LIST_PAGE:
        raise LimitExceeded(f"page_size may be at most {MAX_LIST_PAGE:,}", limit="max_list_page")
    return page_size or default


def parts_of(page_token: str, pattern: str) -> tuple[str, ...]:
    """The groups of the pattern that this list's tokens have."""
    if not (match := re.fullmatch(pattern, page_token, re.ASCII)):
        raise InvalidArgument("page_token is not one that this list gave")
    return match.groups()


def below(page_token: str) -> int:
    """For a list that runs down a number: all of this page lie below it."""
    return int(parts_of(page_token, r"(\d{0,18})")[0] or 2**63 - 1)
