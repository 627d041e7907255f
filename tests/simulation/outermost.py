"""Stands in for what virtual time cannot wait for: git, a bundle's gRPC stream, and a check's process.

A repository has one file, `work`. A commit is the digest of its text, and a bundle is that text.
"""

import asyncio
import contextvars
import hashlib
import itertools
from collections import defaultdict

from covey.errors import GitFailed, NotFound, Unavailable
from covey.v1.coding_pb2 import Base, Worktree
from covey_node.checks.examiner import Examiner
from covey_node.checks.toolchains import Toolchain
from covey_node.workspaces.offers import Offer
from covey_node.worktrees.stores import ObjectStore, Stores
from covey_node.worktrees.transfers import Transfers

WORK = "work"
_FIRST_TEXT = "base 0 0 good"
_decision = contextvars.ContextVar("decision")


def commit_of(text):
    return hashlib.sha1(text.encode()).hexdigest()


BASE = Base(path="/simulated", commit=commit_of(_FIRST_TEXT))


def text_at(home, commit):
    """None unless the commit is on that node's disk."""
    return next((file.read_text() for file in home.glob(f"repositories/*/refs/kept/{commit}")), None)


class Outermost:
    """`run_check` is given a node's name, the decision, the text to judge and a way to pause. It returns a status."""

    def __init__(self, monkeypatch):
        self.world = self.run_check = self._steps = None
        self._transfers, make_transfers, examine = {}, Transfers.__init__, Examiner.examine

        async def examine_and_tell(examiner, case, *rest):
            _decision.set(case.decision)
            return await examine(examiner, case, *rest)

        def remember(transfers, *parts):
            make_transfers(transfers, *parts)
            self._transfers[transfers._mesh.identity.name] = transfers

        monkeypatch.setattr(Examiner, "examine", examine_and_tell)
        monkeypatch.setattr(Transfers, "__init__", remember)
        monkeypatch.setattr(Stores, "open", lambda stores, scope, base, **_: self._open(stores._folder, base))
        monkeypatch.setattr(Transfers, "_carry", lambda *arguments: self._carry(*arguments))
        monkeypatch.setattr("covey_node.worktrees.turns.Capture", _Capture)
        monkeypatch.setattr("covey_node.checks.toolchains.find", lambda *where: Toolchain((), Offer(), {}, (), ()))
        monkeypatch.setattr("covey_node.checks.commands._run_into", self._run_into)

    def enter(self, world, run_check):
        self.world, self.run_check, self._steps = world, run_check, defaultdict(itertools.count)

    def _node_of(self, path):
        return path.relative_to(self.world.folder).parts[0]

    def _pause_on(self, name):
        """Work that takes time ends with the life of the node in which it began."""
        store = self.world.stores[name]

        async def pause(most_s):
            await asyncio.sleep(self.world.dice("pause", name, next(self._steps[name])).uniform(0, most_s))
            await store.live()

        return pause

    async def _open(self, folder, base):
        store = _Store(folder / f"{base.node}.git", self._pause_on(name := self._node_of(folder)))
        if name == base.node:
            store.add(_FIRST_TEXT)
        return store

    async def _carry(self, transfers, peer, place):
        name = transfers._mesh.identity.name
        await self._pause_on(name)(1)
        if not (far := self.world.cores.get(peer)) or not far.mesh.links.get(name):
            raise Unavailable("its stream broke")

        async def stream():
            for chunk in self._transfers[peer].chunks(name, place):
                yield chunk

        try:
            await transfers.receive(peer, stream())
        except NotFound:
            raise Unavailable("its stream broke") from None

    async def _run_into(self, bench, command, output_file, *details):
        output_file.write_text(text := (bench.copy / WORK).read_text())
        return await self.run_check(name := self._node_of(bench.copy), _decision.get(), text, self._pause_on(name))


class _Store(ObjectStore):
    def __init__(self, path, pause):
        super().__init__(path)
        self.pause, self._kept = pause, path / "refs/kept"
        self._kept.mkdir(parents=True, exist_ok=True)

    def add(self, text):
        (self._kept / commit_of(text)).write_text(text)
        return commit_of(text)

    def _text(self, commit):
        if not self.has_kept(commit):
            raise GitFailed(f"bad object {commit}")
        return (self._kept / commit).read_text()

    async def holds(self, commit):
        return self.has_kept(commit)

    async def haves(self):
        return []

    async def roots(self, commit):
        return [BASE.commit]

    async def run(self, *words, **options):
        assert words[0] == "ls-tree" and words[-1] == ".covey.toml", words
        return ""

    async def entries(self, commit, *options):
        return []

    async def require_whole(self, base, commit):
        self._text(commit)

    async def diffstat(self, base, commit):
        await self.pause(0.2)
        return "no changes" if self._text(commit) == self._text(base) else "1 file changed"

    async def check_out(self, commit, folder, *details):
        await self.pause(0.2)
        folder.mkdir(parents=True)
        (folder / WORK).write_text(self._text(commit))

    async def write_bundle(self, commit, haves, out, max_bytes):
        out.write(self._text(commit).encode())

    async def write_objects(self, commits, haves, out, max_bytes, **options):
        await self.write_bundle(commits[0], haves, out, max_bytes)

    async def read_objects(self, bundle, *options):
        await self.pause(0.2)
        bundle.seek(0)
        self.add(bundle.read().decode())

    take = read_objects


class _Capture:
    def __init__(self, turn, store, *details):
        self._turn, self._store = turn, store

    async def prepare(self, set_up):
        pass

    async def take(self):
        await self._store.pause(0.2)
        return Worktree(commit=self._store.add((self._turn.workspace / WORK).read_text())), []
