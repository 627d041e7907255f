"""When a cron expression ticks, and the id of each tick's task."""

from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from cronsim import CronSim

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def zone(name: str) -> tzinfo:
    """UTC needs no database of zones on the machine."""
    return UTC if name == "UTC" else ZoneInfo(name)


def next_tick(cron: str, timezone: str, after: float) -> float | None:
    # In an hour that comes twice, the first time that cronsim names may be one that has passed.
    return next((tick for tick in _ticks(cron, timezone, after) if tick > after), None)


def last_tick(cron: str, timezone: str, after: float, until: float) -> float | None:
    """The last one in a span, found without going through the others."""
    if (first := next_tick(cron, timezone, after)) is None or first > until:
        return None
    earlier = (tick for tick in _ticks(cron, timezone, int(until) + 1, reverse=True) if tick <= until)
    last = max(first, next(earlier, first))
    while (later := next_tick(cron, timezone, last)) is not None and later <= until:
        last = later
    return last


def task_id(name: str, tick: float) -> str:
    return f"cron-{name}-{datetime.fromtimestamp(tick, UTC):%Y%m%dT%H%M%SZ}"


def _ticks(cron: str, timezone: str, start: float, *, reverse: bool = False) -> Iterator[float]:
    moments = CronSim(_NICKNAMES.get(cron.strip(), cron), datetime.fromtimestamp(start, zone(timezone)), reverse)
    return (moment.timestamp() for moment in moments)
