"""Which profile covers a task, why none does, and what the log says about the profiles."""

import logging
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Self

from covey.git import Repository
from covey.v1.check_pb2 import Decision
from covey.v1.coding_pb2 import Base
from covey_node.checks import declared
from covey_node.checks.settings import DEFAULT_ROLE, REPORT_VARIABLE, AcceptanceSettings, Profile
from covey_node.tasks.repositories import Checkout, checkout_around, checkout_at
from covey_node.workers.folders import Folders

log = logging.getLogger(__name__)

_TOP = PurePosixPath()
_MOST_ROOTS = 16
_MOST_NAMED = 5


def main_worktree(folder: Path) -> Path:
    """For the top of a linked worktree, its main one. Any other folder stays as it is."""
    checkout = checkout_at(str(folder))
    return checkout.main if checkout and checkout.common.name == ".git" else folder


@dataclass(frozen=True, slots=True)
class Site:
    """Where a task's work is from: the place that it was sent from, or its worker's workspace."""

    # The real path of its repository's top, or of a folder that is in none. None if that is on another machine.
    top: Path | None = None
    folder: PurePosixPath = _TOP
    checkout: Checkout | None = None
    # Commits that tell its repository: the first ones of its history, and its latest.
    roots: tuple[str, ...] = ()
    commit: str = ""

    @classmethod
    def of_base(cls, base: Base, node: str) -> Self:
        site = cls(folder=PurePosixPath(base.folder), roots=tuple(base.roots), commit=base.commit)
        if base.node != node:
            return site
        return replace(site, top=Path(os.path.realpath(base.path)), checkout=checkout_at(base.path))

    @classmethod
    def of_folder(cls, folder: Path) -> Self:
        checkout = checkout_around(real := Path(os.path.realpath(folder)))
        return cls(checkout.top, PurePosixPath(real.relative_to(checkout.top)), checkout) if checkout else cls(real)

    async def with_history(self) -> Self:
        """What a base brings with it has to be asked of a workspace."""
        if not self.checkout:
            return self
        git = Repository(self.checkout.top)
        roots = await git.ask("rev-list", "--max-parents=0", f"--max-count={_MOST_ROOTS}", "HEAD", "--")
        return replace(self, roots=tuple((roots or "").split()), commit=await git.commit_of("HEAD") or "")

    def kinship(self, other: "Site") -> int:
        """3 for one checkout, 2 for worktrees of one repository, 1 for its clones, or 0. `other` is on this machine."""
        if self.top == other.top:
            return 3
        if not (theirs := other.checkout):
            return 0
        if self.checkout and self.checkout.common == theirs.common:
            return 2
        shares_history = theirs.holds(self.roots) or theirs.holds([self.commit])
        return int(shares_history and theirs.may_be_cloned_with(self.checkout))


class Profiles:
    def __init__(
        self, folders: Folders, settings: Callable[[], AcceptanceSettings], roles: Callable[[], Collection[str]]
    ) -> None:
        self._folders, self._settings, self._roles = folders, settings, roles
        self._announced = AcceptanceSettings()
        self._warned: set[str] = set()

    @property
    def enabled(self) -> bool:
        return self._settings().enabled

    def named(self, name: str) -> Profile | None:
        return next((p for p in self._settings().profiles if p.name == name), None) if self.enabled else None

    def of(self, decision: Decision, base: Base) -> Profile | None:
        return declared.named(base.checks, decision.profile) if decision.declared else self.named(decision.profile)

    def is_for_code(self, role: str) -> bool:
        return role == DEFAULT_ROLE or bool(self._settings().profiles and self._for(role))

    def names_repositories(self, role: str) -> bool:
        return self.enabled and any(profile.repository for profile in self._for(role))

    def protects_for(self, role: str) -> bool:
        settings = self._settings()
        return bool(settings.profiles and settings.enabled and any(profile.protected for profile in self._for(role)))

    def covering(self, role: str, site: Site) -> Profile | None:
        """The profile of the nearest folder wins and, among those, the one of the nearest checkout."""
        profiles = self._for(role) if self.enabled else []
        near = [(nearness, p) for p in profiles if (nearness := self._nearness(p, site))]
        if near:
            return max(near, key=lambda entry: entry[0])[1]
        return next((profile for profile in profiles if not profile.repository), None)

    def covering_first(self, roles: Iterable[str], site: Site) -> Profile | None:
        return next(filter(None, (self.covering(role, site) for role in roles)), None)

    def naming(self, site: Site) -> list[tuple[Profile, PurePosixPath]]:
        """All that name the site's repository, for any role and any folder of it, and where each starts."""
        named = [(p, there) for p in self._settings().profiles if (there := self._site_of(p))]
        found = {}
        for role, folder in {(role, there.folder) for profile, there in named for role in profile.roles}:
            inside = replace(site, folder=folder)
            if (profile := self.covering(role, inside)) and profile.repository:
                found[profile.name] = profile, self.folder_of(profile, inside)
        return [found[name] for name in sorted(found)]

    def folder_of(self, profile: Profile, site: Site) -> PurePosixPath:
        """Where a profile's commands start in a checkout of the whole repository."""
        depth, _ = self._nearness(profile, site) or (0, 0)
        return PurePosixPath(*site.folder.parts[: max(depth, 0)])

    def why_uncovered(self, node: str, worker: str, role: str, site: Site) -> str:
        """It names no path of this machine, since any user and their agents read it."""
        if not self._settings().profiles and site.commit:
            return "the repository has no checks; `covey init` writes them"
        if not self._settings().profiles:
            return f"{node} has no profile; add one to task_acceptance.profiles"
        if not self.enabled:
            return f"checks are off on {node}; set task_acceptance.enabled = true"
        if not (profiles := self._for(role)):
            roles = _some(role for profile in self._settings().profiles for role in profile.roles)
            what = f"the role {role}" if role else f"{worker}, which has no role"
            return f"no profile on {node} covers {what}; roles that are covered: {roles}"
        for profile in profiles:
            if (named := self._site_of(profile)) and named.checkout and site.kinship(named):
                return f"the profile {profile.name} on {node} covers only the folder {named.folder}; start from there"
        what = "repository" if site.checkout or site.commit else "folder"
        return f"no profile on {node} covers this {what}; see `repository` in {_some(p.name for p in profiles)}"

    def _for(self, role: str) -> list[Profile]:
        return [profile for profile in self._settings().profiles if role in profile.roles]

    def _site_of(self, profile: Profile) -> Site | None:
        return Site.of_folder(repository) if (repository := self.repository(profile)) else None

    def _nearness(self, profile: Profile, site: Site) -> tuple[int, int] | None:
        """How far below the top of the site's repository the profile's folder lies, and how near its checkout is."""
        if not ((named := self._site_of(profile)) and named.top):
            return None
        if site.folder.is_relative_to(named.folder) and (kinship := site.kinship(named)):
            return len(named.folder.parts), kinship
        # A folder also covers the repositories in it, wherever their linked worktrees are.
        folder, tops = named.top / named.folder, (site.top, site.checkout.main if site.checkout else None)
        heights = [len(top.parts) - len(folder.parts) for top in tops if top and top.is_relative_to(folder)]
        return (-min(heights), 0) if heights else None

    def repository(self, profile: Profile) -> Path | None:
        return Path(os.path.realpath(self._folders.path(profile.repository))) if profile.repository else None

    def announce(self) -> None:
        settings = self._settings()
        if settings == self._announced:
            return
        self._announced = settings
        names = ", ".join(profile.name for profile in settings.profiles) or "none"
        log.info("Acceptance checks are %s; profiles: %s", "on" if settings.enabled else "off", names)
        for profile in settings.profiles if settings.enabled else ():
            for doubt in self.doubts(profile):
                if (warning := f"The profile {profile.name} {doubt}") not in self._warned:
                    self._warned.add(warning)
                    log.warning("%s", warning)

    def doubts(self, profile: Profile) -> Iterator[str]:
        if not isinstance(profile.command, str):
            if profile.report:
                yield "has a list of commands, which are judged by exit status: its `report` is not read"
        elif profile.report != "libtest" and REPORT_VARIABLE not in "".join([profile.command, *profile.env.values()]):
            yield f"reads its report from ${REPORT_VARIABLE}, which its command never mentions"
        for role in set(profile.roles).difference(self._roles()):
            yield f"names the unknown role {role!r}, which no worker has"
        if (repository := self.repository(profile)) and not repository.is_dir():
            yield f"names the repository {repository}, which is not a folder"


def _some(names: Iterable[str]) -> str:
    return ", ".join(sorted(set(names))[:_MOST_NAMED])
