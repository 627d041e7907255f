"""Which profile covers a task, and what the log says about the profiles."""

import logging
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from covey_node.checks.settings import REPORT_VARIABLE, AcceptanceSettings, Profile
from covey_node.workers.folders import Folders

log = logging.getLogger(__name__)


def main_worktree(folder: Path) -> Path:
    """A linked git worktree is the same repository as its main one, from which a task counts as sent."""
    if not os.path.isfile(link := folder / ".git"):
        return folder
    target = link.read_text(errors="replace").removeprefix("gitdir:").strip()
    main, is_linked, _ = target.rpartition("/.git/worktrees/")
    return Path(os.path.realpath(folder / main)) if is_linked else folder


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

    def covering(self, role: str, place: Path | None) -> Profile | None:
        """`place` is the repository or the workspace, if that is on this machine. The nearest profile wins."""
        by_folder = {self.repository(p): p for p in self._settings().profiles if role in p.roles}
        by_folder = {main_worktree(folder): p for folder, p in by_folder.items() if folder} | by_folder
        real = Path(os.path.realpath(place)) if place else None
        nearest_first = [real, *real.parents, None] if real else [None]
        return next((by_folder[folder] for folder in nearest_first if folder in by_folder), None)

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
            for doubt in self._doubts(profile):
                if (warning := f"The profile {profile.name} {doubt}") not in self._warned:
                    self._warned.add(warning)
                    log.warning("%s", warning)

    def _doubts(self, profile: Profile) -> Iterator[str]:
        if not isinstance(profile.command, str):
            if profile.report:
                yield "has a list of commands, which are judged by exit status: its `report` is not read"
        elif profile.report != "libtest" and REPORT_VARIABLE not in "".join([profile.command, *profile.env.values()]):
            yield f"reads its report from ${REPORT_VARIABLE}, which its command never mentions"
        for role in set(profile.roles).difference(self._roles()):
            yield f"names the unknown role {role!r}, which no worker has"
        if (repository := self.repository(profile)) and not repository.is_dir():
            yield f"names the repository {repository}, which is not a folder"
        elif repository and (top := _top_above(repository)):
            yield f"names only a part of the repository {top}, so it covers no task with a worktree"


def _top_above(folder: Path) -> Path | None:
    top = next((place for place in (folder, *folder.parents) if os.path.exists(place / ".git")), None)
    return None if top == folder else top
