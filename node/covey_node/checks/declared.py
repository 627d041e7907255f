"""The checks that a repository declares in its `.covey.toml`."""

import hashlib
import io
from functools import lru_cache
from pathlib import Path
from typing import Self

from pydantic import Field, field_validator, model_validator

from covey.errors import InvalidArgument, InvalidSettings
from covey.git import Repository
from covey_node.checks.settings import Profile, require_inside
from covey_node.settings import loading
from covey_node.settings.environment import Overrides
from covey_node.settings.section import Section

FILE = ".covey.toml"
ORIGIN, EXECUTOR = "origin", "executor"
MAX_BYTES = 64 * 1024
_MOST_CHECKS = 16
_REMEDY = f"Mend {FILE}, commit it, and send the task again."


class Declared(Profile):
    """Whoever can commit writes these, so nothing in one opens the sandbox: `readable` and `cache` have no effect."""

    base_tests: tuple[str, ...] = ()
    tolerate_base_failures: bool = False
    on: str | dict[str, str] = ORIGIN

    @property
    def version(self) -> str:
        return hashlib.sha256(f"{FILE} {super().version}".encode()).hexdigest()[:16]

    @field_validator("roles", "repository", mode="before")
    @classmethod
    def _is_for_nodes(cls, _: object) -> object:
        raise ValueError("is only for a node's profiles; a repository's checks cover all of its worktree tasks")

    @field_validator("env")
    @classmethod
    def _are_not_the_nodes(cls, env: dict[str, str]) -> dict[str, str]:
        if own := [name for name in env if name.startswith("COVEY_")]:
            raise ValueError(f"{own[0][:80]} is the node's to set, as is any name that starts with COVEY_")
        return env

    @field_validator("base_tests")
    @classmethod
    def _are_inside(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        return require_inside(patterns)

    @field_validator("on", mode="before")
    @classmethod
    def _is_a_place(cls, on: object) -> object:
        are_labels = isinstance(on, dict) and on and all(isinstance(value, str) for value in on.values())
        if not (are_labels or on in (ORIGIN, EXECUTOR)):
            raise ValueError('must be "origin", "executor", or labels with text for values, such as { gpu = "yes" }')
        return on

    @model_validator(mode="after")
    def _knows_its_tests(self) -> Self:
        if self.tolerate_base_failures and not isinstance(self.command, str):
            raise ValueError("`tolerate_base_failures` needs the names of the tests: one `command`, and its `report`")
        return self

    @property
    def has_report(self) -> bool:
        return isinstance(self.command, str)


class _File(Section):
    checks: tuple[Declared, ...] = Field(default=(), max_length=_MOST_CHECKS)

    @model_validator(mode="after")
    def _are_apart(self) -> Self:
        names = [check.name for check in self.checks]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two checks are named {twice[0]}")
        return self


def text_of(content: bytes) -> str:
    """What `Base.checks` holds for a file with this content: nothing, if it declares no check. Refuses a bad one."""
    require_small(len(content))
    try:
        text = loading.decode(Path(FILE), content).replace("\r\n", "\n")
    except InvalidSettings as error:
        raise refusal(error.message) from None
    return text if parse(text) else ""


@lru_cache(maxsize=16)
def parse(text: str) -> tuple[Declared, ...]:
    require_small(len(text))
    try:
        return loading.validate(_File, Path(FILE), loading.parse(Path(FILE), text), Overrides()).checks
    except InvalidSettings as error:
        raise refusal(error.message[:2000]) from None


def named(text: str, name: str) -> Declared | None:
    return next((check for check in parse(text) if check.name == name), None)


def require_small(size_bytes: int) -> None:
    if size_bytes > MAX_BYTES:
        raise refusal(f"{FILE}: is over the limit of {MAX_BYTES // 1024} KiB")


def refusal(message: str) -> InvalidArgument:
    return InvalidArgument(message, _REMEDY)


async def text_at(repository: Repository, commit: str) -> str:
    if not (facts := (await repository.run("ls-tree", "--long", "--full-tree", commit, "--", FILE)).split()):
        return ""
    mode, _, blob, size_bytes, _ = facts
    if not mode.startswith("100"):
        raise refusal(f"{FILE}: must be a file, not a link or a folder")
    require_small(int(size_bytes))
    await repository.run("cat-file", "blob", blob, into=(content := io.BytesIO()))
    return text_of(content.getvalue())
