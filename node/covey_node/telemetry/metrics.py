"""The metrics in Prometheus's format. Labels hold only Covey's own words and the names of peers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from covey.shortage import Resource
from covey.words import ENDINGS, OPEN_STATES, Outcome
from covey_node.clock import Clock
from covey_node.delegation.outbox import Outbox
from covey_node.membership.links import Links
from covey_node.shortages import Shortages
from covey_node.store.database import Store
from covey_node.store.transaction import Reader
from covey_node.telemetry.meters import Histogram, Meters
from covey_node.users.roster import Directory
from covey_node.watchers.records import WatcherState


@dataclass(frozen=True, slots=True)
class Sources:
    node: str
    store: Store
    clock: Clock
    meters: Meters
    directory: Directory
    links: Links
    outbox: Outbox
    shortages: Shortages


@dataclass(frozen=True)
class _Collected(Collector):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


async def exposition(sources: Sources) -> bytes:
    members = sources.directory.members
    peers = sorted(name for name in members if name != sources.node and not members[name].external)
    stored = await sources.store.scan(lambda db: list(_stored(db, sources, peers)))
    linked = {peer: int(sources.links.get(peer) is not None) for peer in peers}
    links = _gauge("covey_peer_connected", "1 while there is a link to the peer.", "peer", linked)
    lacking = sources.shortages.survey()
    lacks = {resource.name.lower(): int(resource in lacking) for resource in Resource}
    short = _gauge("covey_short_of", "1 while the machine lacks it, and work waits.", "resource", lacks)
    process = ProcessCollector(registry=None).collect()
    return generate_latest(_Collected([*stored, links, short, *_counted(sources.meters), *process]))


def _stored(db: Reader, sources: Sources, peers: list[str]) -> Iterator[Metric]:
    """Each count walks an index over what is open, so the ended records cost nothing."""
    tasks = {state: db.one("SELECT count(*) FROM tasks WHERE state = ?", state)[0] for state in OPEN_STATES}
    yield _gauge("covey_tasks", "Open tasks that this node holds.", "state", tasks)
    # One pass over the index; GROUP BY would sort it first.
    states = [state for state in WatcherState if state != WatcherState.DONE]
    counts = ", ".join(f"count(*) FILTER (WHERE state = '{state}')" for state in states)
    watchers = dict(zip(states, db.one(f"SELECT {counts} FROM watchers WHERE state != 'done'"), strict=True))
    yield _gauge("covey_watchers", "Watchers that are not done.", "state", watchers)
    now, outbox = sources.clock.now(), sources.outbox
    depths = {peer: outbox.depth(db, peer) for peer in peers}
    yield _gauge("covey_outbox_depth", "Messages that the peer has not acknowledged.", "peer", depths)
    ages_s = {peer: max(now - (outbox.waiting_since(db, peer) or now), 0) for peer in peers}
    yield _gauge("covey_outbox_age_seconds", "The age of the oldest of them.", "peer", ages_s)


def _counted(meters: Meters) -> Iterator[Metric]:
    yield CounterMetricFamily("covey_tasks_accepted", "Tasks accepted from callers and peers.", meters.accepted)
    endings = {state: meters.endings[state] for state in ENDINGS}
    yield _counter("covey_tasks_ended", "Attempts that have ended.", "state", endings)
    outcomes = {outcome: meters.outcomes[outcome] for outcome in Outcome}
    yield _counter("covey_task_outcomes", "Attempts that have ended, by how the work turned out.", "outcome", outcomes)
    yield _counter("covey_tokens", "Tokens that turns on this node have used.", "direction", meters.tokens)
    yield _histogram("covey_queue_wait_seconds", "From ready to run until the turn starts.", meters.queue_wait)
    yield _histogram("covey_turn_seconds", "How long turns take.", meters.turn_time)
    yield _histogram("covey_commit_seconds", "How long commits take to reach the disk.", meters.commit_time)


def _gauge(name: str, meaning: str, label: str, values: Mapping[Any, float]) -> Metric:
    return _filled(GaugeMetricFamily(name, meaning, labels=[label]), values)


def _counter(name: str, meaning: str, label: str, values: Mapping[Any, float]) -> Metric:
    return _filled(CounterMetricFamily(name, meaning, labels=[label]), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[Any, float]) -> Metric:
    for word, value in sorted(values.items()):
        family.add_metric([str(word)], value)
    return family


def _histogram(name: str, meaning: str, histogram: Histogram) -> Metric:
    bounds = [*map(floatToGoString, histogram.bounds_s), "+Inf"]
    return HistogramMetricFamily(
        name, meaning, list(zip(bounds, accumulate(histogram.counts), strict=True)), histogram.sum_s
    )
