"""Applies each of a peer's messages once and in order, and acknowledges it when it is on disk."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from covey.errors import InvalidArgument
from covey.mesh.link import Link
from covey.v1.mesh_pb2 import Envelope, Frame
from covey_node.clock import Clock
from covey_node.membership.links import Links
from covey_node.store import culprits
from covey_node.store.database import Store
from covey_node.store.transaction import Tx
from covey_node.users.roster import Directory

_RETRY_AFTER_S = 1.0
_MOST_IN_WRITE, _BYTES_IN_WRITE = 64, 128 * 1024
# Every task sends these. Their handlers make a copy before any change that could not be made twice.
_NOT_COPIED = ("assignment", "update")


class Receiver:
    def __init__(self, store: Store, links: Links, directory: Directory, clock: Clock) -> None:
        self._store, self._links, self._directory, self._clock = store, links, directory, clock
        # By the name of the envelope's body.
        self.handlers: dict[str | None, Callable[[Tx, str, Envelope], object]] = {}
        # See refusing.py.
        self.failed: Callable[[str, Envelope, Callable[[Tx], object], Exception, Tx], None]
        links.on_frame.append(self._received)

    def forget(self, tx: Tx, peer: str) -> None:
        tx.run("DELETE FROM applied WHERE peer = ?", peer)

    def _received(self, link: Link, frame: Frame) -> None:
        if not frame.HasField("delivery"):
            return
        # A long delivery is several writes, between which others have their turn.
        after, envelopes = frame.delivery.after, frame.delivery.envelopes
        peer_key = self._directory.holders.peer(link.peer)
        count = min(len(envelopes) * _BYTES_IN_WRITE // (frame.ByteSize() or 1), _MOST_IN_WRITE) or 1
        for start in range(0, len(envelopes) or 1, count):
            after = envelopes[start - 1].seq if start else after
            apply = partial(self._apply, link, peer_key, after, envelopes[start : start + count])
            self._store.write(apply, f"@{link.peer}").add_done_callback(partial(self._stored, link))

    def _stored(self, link: Link, applied: asyncio.Future[int | None]) -> None:
        if not applied.exception() and (seq := applied.result()) is not None:
            link.send(Frame(acknowledged=seq))
        else:
            # A passing fault only withholds the acknowledgement. A new link brings the messages again.
            self._clock.call_later(_RETRY_AFTER_S, lambda: self._links.close(link))

    def _apply(self, link: Link, peer_key: str, after: int, envelopes: Sequence[Envelope], tx: Tx) -> int | None:
        peer, epoch = link.peer, link.hello.epoch
        known = tx.one("SELECT seq FROM applied WHERE peer = ? AND epoch = ?", peer, epoch)
        applied: int = known[0] if known else 0
        if after > applied or not self._directory.holders.is_member(peer_key):
            return None
        for envelope in envelopes:
            if envelope.seq > applied:
                self.apply_or_refuse(tx, peer, envelope, partial(self._handle, peer, envelope))
                applied = envelope.seq
        tx.run("REPLACE INTO applied VALUES (?, ?, ?)", peer, epoch, applied)
        return applied

    def apply_or_refuse(self, tx: Tx, peer: str, envelope: Envelope, apply: Callable[[Tx], object]) -> None:
        """A message that can never be applied is refused, and blocks nothing behind it."""
        try:
            tx.attempt(apply)
        except Exception as error:
            if culprits.must_pass(tx, error):
                raise
            culprits.as_step(tx, partial(self.failed, peer, envelope, apply, error))

    def _handle(self, peer: str, envelope: Envelope, tx: Tx) -> None:
        if not (handle := self.handlers.get(kind := envelope.WhichOneof("body"))):
            raise InvalidArgument("this version of Covey does not know it")
        # A handler may change what it is given, and the message may yet be applied again, or kept aside.
        if kind not in _NOT_COPIED:
            (copy := Envelope()).CopyFrom(envelope)
            envelope = copy
        handle(tx, peer, envelope)
