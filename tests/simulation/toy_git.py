"""Stands in for git under a landing: the commands that it runs, on commits that are kept in memory.

A tree maps names to text, and a file that both sides have changed conflicts. A checkout is one file, with its tree.
"""

import asyncio
import hashlib
import json
import re
from collections import namedtuple
from pathlib import Path

from covey.errors import GitFailed
from covey.git import Repository
from covey.v1.coding_pb2 import Base, Worktree
from covey.worktrees import Worktrees
from covey_node.checks.toolchains import Toolchain
from covey_node.workspaces.offers import Offer
from covey_node.worktrees.checkouts import Checkouts
from covey_node.worktrees.stores import ObjectStore, Stores

PATH, MAIN, WORK = Path("/simulated"), "refs/heads/main", "work"
MARKER = "<<<<<<<"
CHECKS = '[[checks]]\nname = "unit"\ncommand = ["simulated"]\nattempts = 1\n'

Commit = namedtuple("Commit", "tree parents message")


def _digest(*parts):
    return hashlib.sha1(repr(parts).encode()).hexdigest()


def files_in(folder):
    return json.loads((folder / WORK).read_text())


class ToyGit:
    """The user's repository and the node's store share their objects. `moved` is told of each move of main by Covey."""

    def __init__(self, world, moved):
        self._world, self._moved = world, moved
        self.trees, self.commits, self.kept, self.checked_out = {}, {}, set(), {}
        self.refs = {MAIN: self.commit({".covey.toml": CHECKS, "list": "start"}, [], "Begin", at=0)}
        # Whether main is checked out, and whether a file of the user's is in the way.
        self.is_on_main = self.is_dirty = False
        self.brought = set()

    def commit(self, files, parents, message, at=None):
        self.trees[tree := _digest(sorted(files.items()))] = dict(files)
        made = Commit(tree, tuple(parents), message)
        self.commits[commit := _digest(made, int(asyncio.get_running_loop().time()) if at is None else at)] = made
        return commit

    def files(self, name):
        name = name.removesuffix("^{tree}")
        return self.trees[self.commits[name].tree if name in self.commits else name]

    def history(self, *tips):
        """Each comes before its first parent."""
        found = list(dict.fromkeys(tips))
        for commit in found:
            found += [parent for parent in self.commits[commit].parents if parent not in found]
        return found

    def tasks_in(self, commits):
        return [name for each in commits for name in re.findall("Covey-Task: (.+)", self.commits[each].message)]

    def offer(self, branch):
        self.kept.add(commit := self.refs[f"refs/heads/{branch}"])
        return Base(path=str(PATH), commit=commit, branch=branch)

    async def pause(self, most_s=0.05):
        await asyncio.sleep(self._world.dice("pause", asyncio.get_running_loop().time()).uniform(0, most_s))

    async def run(self, words, stdin, into):
        while words[0].startswith("-"):
            words = words[1 + (words[0] == "-c") :]
        await self.pause()
        command = getattr(self, f"_{words[0].replace('-', '_')}")
        answer = command([word for word in words[1:] if not word.startswith("-")], words, b"".join(stdin).decode())
        if answer is None:
            raise GitFailed(f"git {words[0]} failed: no")
        return into.write(answer.encode()) if into else answer

    def _range(self, names):
        excluded = self.history(*(name[1:] for name in names if name[0] == "^"))
        return [each for each in self.history(*(name for name in names if name[0] != "^")) if each not in excluded]

    def _changes(self, old, new):
        old, new = self.files(old), self.files(new)
        return [(path, old.get(path), new.get(path)) for path in sorted(old | new) if old.get(path) != new.get(path)]

    def _rev_parse(self, names, *_):
        if names[0] == "HEAD":
            return f"{self.refs[MAIN]}\n{MAIN}"
        if names[0].endswith("^{tree}"):
            return self.commits[names[0][:40]].tree
        tree, _, path = names[0].partition(":")
        return self.files(tree).get(path) if path else self.refs.get(tree.removesuffix("^{commit}"))

    def _show_ref(self, names, *_):
        return self.refs.get(names[0])

    def _symbolic_ref(self, names, *_):
        return MAIN if names == ["HEAD"] else None

    def _for_each_ref(self, names, *_):
        return str(PATH) if self.is_on_main and names == [MAIN] else ""

    def _merge_base(self, names, words, _):
        if "--independent" in words:
            return "\n".join(set(names).difference(*(self.history(name)[1:] for name in names)))
        return "" if names[0] in self.history(self.refs.get(names[1], names[1])) else None

    def _rev_list(self, names, _, stdin):
        return "\n".join(self._range([*names, *stdin.split()]))

    def _log(self, names, words, _):
        if "-1" in words:
            return self.commits[names[0]].message
        return "\n".join(f"0 {task}" for task in self.tasks_in(names if "--no-walk" in words else self._range(names)))

    def _ls_tree(self, names, *_):
        return f"100644 blob checks {len(CHECKS)}\t{names[1]}" if names[1] == ".covey.toml" else ""

    def _cat_file(self, names, _, stdin):
        return CHECKS if names else "\n".join(f"{each} commit 1" for each in stdin.split() if each in self.commits)

    def _diff(self, names, *_):
        letters = (
            (path, "A" if old is None else "D" if new is None else "M") for path, old, new in self._changes(*names)
        )
        return "".join(f"{letter}\0{path}\0" for path, letter in letters)

    def _diff_tree(self, names, *_):
        return "\0".join(path for path, _, new in self._changes(*names[1:]) if MARKER in (new or ""))

    def _grep(self, names, *_):
        return self.files(names[1]).get(names[2].removeprefix(":(literal)"))

    def _commit_tree(self, names, _, stdin):
        return self.commit(self.files(names[-1]), names[:-1], stdin)

    def _merge_tree(self, names, _, stdin):
        ours, theirs = stdin.split()
        shared = set(self.history(ours)).intersection(self.history(theirs))
        base = max(sorted(shared), key=lambda each: len(self.history(each)))
        files, conflicts = dict(self.files(ours)), []
        for path, old, new in self._changes(base, theirs):
            if files.get(path) not in (old, new):
                conflicts.append(path)
                new = f"{MARKER} {ours} {files.get(path, '')} {new or ''}"
            files[path] = new
        tree = self.commits[self.commit({path: text for path, text in files.items() if text}, [], "")].tree
        return "\0".join([str(int(not conflicts)), tree, *conflicts])

    def _update_ref(self, names, words, _):
        if "-d" in words:
            return None
        _, _, new, *old = names
        return self._move(new) if old in ([], [self.refs[MAIN]]) else None

    def _merge(self, names, *_):
        return self._move(names[0]) if not self.is_dirty and self.refs[MAIN] in self.history(names[0]) else None

    def _move(self, new):
        old, self.refs[MAIN] = self.refs[MAIN], new
        self._moved(old, new)
        return ""


def stand_in(monkeypatch, current, run_check):
    """`current` gives the `ToyGit` of the run, and `run_check` the status of a check on a commit."""

    class Store(ObjectStore):
        def has_kept(self, commit):
            return commit in current().kept

        async def holds(self, commit):
            current().kept.add(commit)
            return True

        async def keep(self, commits, seen=()):
            current().kept.update(commits)

        async def roots(self, commit):
            return current().history(commit)[-1:]

        async def entries(self, commit, *options):
            return []

        async def require_whole(self, base, commit):
            pass

        async def diffstat(self, base, commit):
            return "1 file changed"

        async def check_out(self, commit, folder, *details):
            folder.mkdir(parents=True)
            (folder / WORK).write_text(json.dumps(current().files(commit), sort_keys=True))
            current().checked_out[folder] = commit

        async def write_bundle(self, commit, haves, out, max_bytes):
            out.write(commit.encode())

    class Capture:
        def __init__(self, turn, store, last, *details):
            self._turn, self._last = turn, last

        async def prepare(self, set_up):
            pass

        async def take(self):
            git, files = current(), files_in(self._turn.workspace)
            commit = self._last if files == git.files(self._last) else git.commit(files, [self._last], "Work")
            git.kept.add(commit)
            return Worktree(commit=commit, start=self._last), []

    def giving(answer):
        async def give(*arguments, **_):
            return answer(*arguments)

        return give

    def open_store(stores, scope, base):
        (path := stores.path_of(scope, base)).mkdir(parents=True, exist_ok=True)
        return Store(path)

    async def offer_branch(worktrees, repository, branch):
        offered = current().offer(branch)
        await current().pause(0.3)
        return offered

    def markers_left(store, base, commit):
        return ", ".join(path for path, text in current().files(commit).items() if base.conflicts and MARKER in text)

    for owner, name, replacement in [
        (Repository, "run", lambda _, *words, stdin=(), into=None: current().run(words, stdin, into)),
        (Repository, "is_set_aside", giving(lambda *_: False)),
        (Repository, "has_all_of", giving(lambda _, commit: commit in current().brought)),
        (Repository, "read_bundle", giving(lambda _, bundle, commit: current().brought.add(commit))),
        (Stores, "open", giving(open_store)),
        (Checkouts, "unsaved", giving(lambda *_: [])),
        (Worktrees, "offer_branch", offer_branch),
    ]:
        monkeypatch.setattr(owner, name, replacement)
    for name, replacement in {
        "worktrees.turns.Capture": Capture,
        "worktrees.turns.deliver": giving(lambda *_: ""),
        "worktrees.conflicts.left_in": giving(markers_left),
        "checks.toolchains.find": lambda *where: Toolchain((), Offer(), {}, (), ()),
        "checks.commands._run_into": lambda bench, _, output, *rest: run_check(
            current().checked_out[bench.copy], output
        ),
    }.items():
        monkeypatch.setattr(f"covey_node.{name}", replacement)
