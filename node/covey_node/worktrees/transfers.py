"""Brings a commit from a peer. The receiver asks over the link, and the bytes travel beside it."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO

import grpc
from google.protobuf.empty_pb2 import Empty

from covey.backoff import Backoff
from covey.errors import CoveyError, GitFailed, NotFound, Unavailable, WrongState
from covey.git import too_large
from covey.shortage import raise_if_shortage
from covey.uploads import digest_of
from covey.v1.coding_pb2 import Base
from covey.v1.outline_pb2 import Lack
from covey.v1.worktree_pb2 import BundlePlace, BundleRequest, Chunk
from covey_node import spool
from covey_node.delegation.executor import Executor
from covey_node.delegation.origin import Origin
from covey_node.membership.mesh import Mesh
from covey_node.store.transaction import Reader
from covey_node.tasks import rows
from covey_node.tasks.rows import Row
from covey_node.worktrees import lacks
from covey_node.worktrees.locks import Locks
from covey_node.worktrees.stores import MAX_HAVES, ObjectStore, Stores

log = logging.getLogger(__name__)

SERVICE = "covey.v1.MeshBundleService"

_OUTLINES_SINCE_PROTOCOL = 2
_CALL_TIMEOUT_S = 3600
_BACKOFF = Backoff.doubling(0.1, 30.0)

# Says what is still to be brought, and takes a file that has come under a name.
_Ask = Callable[[], Awaitable[BundleRequest | None]]
_Take = Callable[[str, IO[bytes]], Awaitable[None]]


def too_old(peer: str, base: Base) -> WrongState:
    return WrongState(
        f"the Covey on {peer} is too old for a worktree with {base.needs}", "Upgrade it, or use another node."
    )


def _has_start(store: ObjectStore, base: Base) -> bool:
    return not base.resumes_at or store.has_kept(base.resumes_at)


class Transfers:
    def __init__(
        self, db: Reader, mesh: Mesh, origin: Origin, executor: Executor, stores: Stores, files: spool.Spool
    ) -> None:
        self._db, self._mesh, self._origin, self._executor = db, mesh, origin, executor
        self._stores, self._spool = stores, files
        self._bringing = Locks()
        self._switched = asyncio.Event()
        # By peer and bundle name: what this node has prepared, and what it has asked to be pushed.
        self._offered: dict[tuple[str, str], Path] = {}
        self._expected: dict[tuple[str, str], tuple[spool.Upload, int]] = {}
        # By peer and the loan's id: whose store, and the base and the commits that the peer may ask for.
        self._loans: dict[tuple[str, str], tuple[str, Base, Sequence[str]]] = {}
        mesh.links.on_switched.append(self._link_switched)
        mesh.links.answer("PrepareBundle", BundleRequest, self._prepare)
        mesh.links.answer("DialBack", BundlePlace, self._dial_back)
        mesh.links.answer("DropBundle", BundlePlace, self._drop)

    async def base_of(self, row: Row) -> ObjectStore:
        """The task's store, once it has the base. It waits for as long as the origin is away."""
        base = row.assignment(self._db).base
        store = await self._stores.open(row.scope, base)
        if row.sender and not lacks.is_none(store, base):
            await self._bring_base(row.sender, store, base, BundleRequest(key=self._executor.key(row)))
        if row.sender and not _has_start(store, base):
            title = BundleRequest(key=self._executor.key(row))
            await self._bring_commit(row.sender, store, base, base.resumes_at, title)
        return store

    async def result_of(self, row: Row, commit: str, *, patient: bool = True) -> ObjectStore:
        """The task's store, once it has a commit that the task made. If patient, it waits for an absent executor."""
        base = row.assignment(self._db).base
        store = await self._stores.open(row.scope, base)
        if row.executor and not await store.holds(commit):
            if not (patient or self._mesh.links.get(row.executor)):
                raise Unavailable(f"the commit is still on {row.executor}, which is unreachable", node=row.executor)
            await self._bring_commit(row.executor, store, base, commit, BundleRequest(key=self._origin.key(row)))
        return store

    @contextlib.contextmanager
    def lending(self, peer: str, loan: str, scope: str, base: Base, commits: Sequence[str]) -> Iterator[None]:
        """Meanwhile a peer that has no task to ask by may `borrow` these."""
        self._loans[peer, loan] = (scope, base, commits)
        try:
            yield
        finally:
            del self._loans[peer, loan]

    async def borrow(self, peer: str, loan: str, scope: str, base: Base, commits: Sequence[str]) -> None:
        store = await self._stores.open(scope, base, on_loan=True)
        await self._bring_base(peer, store, base, BundleRequest(loan=loan))
        for commit in commits:
            await self._bring_commit(peer, store, base, commit, BundleRequest(loan=loan))

    def has_base(self, db: Reader, row: Row) -> bool:
        """Without asking git."""
        base = row.assignment(db).base
        store = ObjectStore(self._stores.path_of(row.scope, base))
        return lacks.is_none(store, base) and _has_start(store, base)

    def knows_no_outlines(self, peer: str) -> bool:
        link = self._mesh.links.get(peer)
        return bool(link and link.protocol < _OUTLINES_SINCE_PROTOCOL)

    def chunks(self, peer: str, place: BundlePlace) -> Iterator[Chunk]:
        if not (file := self._offered.get((peer, place.name))):
            raise NotFound("no such bundle was prepared for this peer")
        return spool.chunks(file, place.offset, place.name)

    async def receive(self, peer: str, chunks: AsyncIterator[Chunk]) -> None:
        async for chunk in chunks:
            if not (expected := self._expected.get((peer, chunk.name))):
                raise NotFound("no such bundle was asked of this peer")
            await expected[0].add(chunk.offset, chunk.data, expected[1])

    async def _bring_base(self, peer: str, store: ObjectStore, base: Base, title: BundleRequest) -> None:
        """`title` says only by what right it is asked for."""

        async def ask() -> BundleRequest | None:
            if (lack := await lacks.of(store, base)) is None:
                return None
            haves = await lacks.haves_for(store, base, lack)
            return BundleRequest(key=title.key, loan=title.loan, base=True, commit=base.commit, lack=lack, haves=haves)

        await self._bring(peer, store, ask, partial(lacks.take, store, base))

    async def _bring_commit(self, peer: str, store: ObjectStore, base: Base, commit: str, title: BundleRequest) -> None:
        async def ask() -> BundleRequest | None:
            if await store.holds(commit):
                return None
            haves = [base.commit, *await store.haves()]
            return BundleRequest(key=title.key, loan=title.loan, commit=commit, haves=haves)

        await self._bring(peer, store, ask, lambda _, bundle: store.take(bundle, commit))

    async def _bring(self, peer: str, store: ObjectStore, ask: _Ask, take: _Take) -> None:
        # One at a time, so that each bundle leaves out what the one before has brought.
        async with self._bringing(peer, store.path):
            pauses, answered = _BACKOFF.pauses(), None
            while request := await ask():
                if request.lack == answered:
                    raise GitFailed(f"{peer} did not send what was asked of it")
                while not self._mesh.links.get(peer):
                    await self._switched.wait()
                try:
                    await self._try_to_bring(peer, store, request, take)
                    answered = request.lack
                except Unavailable as error:
                    # The peer's is waited out here, and this node's own by the caller, which tells the task.
                    raise_if_shortage(error)
                    log.info("The bundle from %s was cut off, and will be resumed: %s", peer, error.message)
                    await pauses.wait()

    async def _try_to_bring(self, peer: str, store: ObjectStore, request: BundleRequest, take: _Take) -> None:
        links = self._mesh.links
        place = await links.call(peer, "PrepareBundle", request, BundlePlace, _CALL_TIMEOUT_S)
        if place.total_bytes > self._stores.max_bytes:
            raise too_large(self._stores.max_bytes)
        upload = self._spool.upload("from", peer, store.path, place.name)
        place.offset = await upload.add(0, b"", place.total_bytes)
        what = "an outline" if request.lack.outline else "a bundle"
        log.info("Fetching %s of %d bytes from %s, from byte %d", what, place.total_bytes, peer, place.offset)
        # The same bundle may be on its way to another user's store.
        async with self._bringing(peer, place.name):
            self._expected[peer, place.name] = (upload, place.total_bytes)
            try:
                await self._carry(peer, place)
            finally:
                del self._expected[peer, place.name]
        if not upload.whole.exists():
            raise Unavailable("the stream ended early")
        await spool.unpack(upload, place.name, partial(take, place.name))
        with contextlib.suppress(CoveyError):
            await links.call(peer, "DropBundle", place, Empty)

    async def _carry(self, peer: str, place: BundlePlace) -> None:
        """Whoever dialed the link dials again, since that is the direction known to work."""
        if (link := self._mesh.links.get(peer)) and not link.dialed_here:
            await self._mesh.links.call(peer, "DialBack", place, Empty, _CALL_TIMEOUT_S)
            return
        async with self._beside_link(peer) as channel:
            pull: grpc.aio.UnaryStreamMultiCallable[BundlePlace, Chunk] = channel.unary_stream(
                f"/{SERVICE}/PullBundle", BundlePlace.SerializeToString, Chunk.FromString
            )
            await self.receive(peer, aiter(pull(place)))

    async def _dial_back(self, peer: str, place: BundlePlace) -> Empty:
        async with self._beside_link(peer) as channel:
            push: grpc.aio.StreamUnaryMultiCallable[Chunk, Empty] = channel.stream_unary(
                f"/{SERVICE}/PushBundle", Chunk.SerializeToString, Empty.FromString
            )
            return await push(self.chunks(peer, place))

    @contextlib.asynccontextmanager
    async def _beside_link(self, peer: str) -> AsyncIterator[grpc.aio.Channel]:
        """Any failure here is worth another try, which begins by preparing the bundle again."""
        try:
            async with self._mesh.dialer.channel(peer) as channel:
                yield channel
        except (grpc.aio.AioRpcError, NotFound):
            raise Unavailable("its stream broke") from None

    async def _prepare(self, peer: str, request: BundleRequest) -> BundlePlace:
        commit, haves = request.commit, request.haves[:MAX_HAVES]
        scope, base = self._lent(peer, request) if request.loan else self._of_task(peer, request)
        store = await self._stores.open(scope, base)
        if request.base and base.needs and not request.HasField("lack"):
            raise too_old(peer, base)
        lack = request.lack if request.HasField("lack") else Lack(objects=[commit])
        write = partial(lacks.write, store, base, lack) if request.base else partial(store.write_bundle, commit)
        what = (store.path, request.base and base.outline, commit, haves, lack.SerializeToString())
        file = await self._spool.made(lambda out: write(haves, out, self._stores.max_bytes), "to", peer, *what)
        with file.open("rb") as bundle:
            name = await digest_of(bundle)
        self._offered[peer, name] = file
        return BundlePlace(name=name, total_bytes=spool.size_of(file))

    def _of_task(self, peer: str, request: BundleRequest) -> tuple[str, Base]:
        """A peer gets only what a task that it is running starts from, or a commit of the checkout that it began."""
        key, commit = request.key, request.commit
        row = None if request.base else self._executor.find(self._db, peer, key)
        if not row and not ((row := self._origin.row_of(self._db, peer, key)) and row.is_at_work):
            raise rows.no_such_task(key.task_id)
        base = row.assignment(self._db).base
        start = base.commit if request.base else base.resumes_at
        if not (self._was_left_by(row, base, commit) if row.sender else start and commit == start):
            raise NotFound(f"{commit[:12]} is not that task's commit")
        return row.scope, base

    def _lent(self, peer: str, request: BundleRequest) -> tuple[str, Base]:
        scope, base, commits = self._loans.get((peer, request.loan), ("", Base(), ()))
        if not (commits and request.commit in ([base.commit] if request.base else commits)):
            raise NotFound(f"{request.commit[:12]} is not lent to this peer")
        return scope, base

    def _was_left_by(self, row: Row, base: Base, commit: str) -> bool:
        """Or by a follow-up that began here, and whose commit that peer is asked to judge."""
        where = "WHERE seq IN (SELECT task FROM checkout_tasks WHERE name = ?) AND +scope = ? AND +state = 'checking'"
        if commit == row.task.worktree.commit:
            return True
        return any(commit == other.task.worktree.commit for other in rows.select(self._db, where, base.name, row.scope))

    async def _drop(self, peer: str, place: BundlePlace) -> Empty:
        if file := self._offered.pop((peer, place.name), None):
            file.unlink(missing_ok=True)
        return Empty()

    def _link_switched(self, peer: str) -> None:
        self._switched.set()
        self._switched = asyncio.Event()
