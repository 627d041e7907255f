"""The settings of acceptance checks. A node's owner writes them, never a model."""

import hashlib
import os
import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from covey_node.settings.section import Section

DEFAULT_ROLE = "coder"
REPORT_VARIABLE = "COVEY_TEST_REPORT"


def is_a_name(word: str) -> bool:
    """Where a profile's name is expected, any other word names none of the node's."""
    return bool(re.fullmatch(r"(?!-)[a-z0-9_-]{1,32}(?<!-)", word))


def require_inside(patterns: tuple[str, ...]) -> tuple[str, ...]:
    for pattern in patterns:
        if not pattern.strip() or pattern.startswith(("/", "~")) or "\\" in pattern or ".." in pattern.split("/"):
            raise ValueError(f"{pattern!r} must be a path inside the repository, written with /")
    return patterns


class Profile(Section):
    name: str
    """1 to 32 of a-z, 0-9, - and _, with no - at either end."""
    roles: tuple[str, ...] = Field(default=(DEFAULT_ROLE,), min_length=1)
    """It covers the tasks of workers that have one of these roles."""
    repository: str = ""
    """It covers only work on this repository or in this folder, and there wins over a profile that names none."""
    command: str | tuple[str, ...]
    """A shell command that runs the tests, or a list of shell commands that are each judged by exit status."""
    report: Literal["libtest", "vitest-json", "pytest-junit"] | None = None
    """How a single `command` reports: as cargo prints, or in the file that `$COVEY_TEST_REPORT` names."""
    min_tests: int = Field(default=1, ge=1, le=1_000_000)
    """How many tests must run. Skipped ones do not count."""
    timeout_secs: int = Field(default=900, ge=1, le=3600)
    """The time limit of each command."""
    attempts: int = Field(default=3, ge=1, le=10)
    """How many rejections make the task fail. Each earlier one sends it back to its worker."""
    protected: tuple[str, ...] = ()
    """Files, folders or patterns such as `**/conftest.py` that a candidate may not change or delete."""
    setup: str = ""
    """A shell command that prepares the copy. If it fails, the task is `blocked`, unless its work broke it."""
    env: dict[str, str] = Field(default_factory=dict)
    """Variables for its commands. A value may use `$PATH`, `$HOME`, `$COVEY_CHECK_DIR` and `$COVEY_CHECK_CACHE`."""
    cache: str = ""
    """The writable folder, kept between the owner's checks, that `$COVEY_CHECK_CACHE` names. By default, and for
    every other user, it is one of their own in the home."""
    readable: tuple[str, ...] = ()
    """What its sandbox may read besides what its worker's may."""

    @property
    def commands(self) -> dict[str, str]:
        """By the name under which each is recorded."""
        if isinstance(self.command, str):
            return {self.name: self.command}
        return {f"command-{number}": gate for number, gate in enumerate(self.command)}

    @property
    def version(self) -> str:
        """Of all that can change a verdict."""
        return hashlib.sha256(self.model_dump_json(exclude={"roles", "attempts"}).encode()).hexdigest()[:16]

    @field_validator("name")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        if not is_a_name(name):
            raise ValueError("must be 1 to 32 of a-z, 0-9, - and _, with no - at either end")
        return name

    @field_validator("protected")
    @classmethod
    def _are_relative(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        return require_inside(patterns)

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        commands = self.commands.values()
        if not commands or not all(command.strip() for command in commands):
            raise ValueError("`command` is empty")
        if isinstance(self.command, str) and not self.report:
            raise ValueError("a single `command` needs `report`; to judge it by exit status, write it as a list")
        if any(command.startswith("-") for command in commands):
            raise ValueError("each entry of `command` is a whole shell command, not one word of it")
        if self.setup and "setup" in self.commands:
            raise ValueError("a profile that has a `setup` cannot be named setup")
        texts = (*commands, self.setup, self.repository, self.cache, *self.readable, *self.env, *self.env.values())
        if any("\0" in text for text in texts) or any(not name or "=" in name for name in self.env):
            raise ValueError("a value has a NUL character, or a name in `env` is empty or has a =")
        return self


class AcceptanceSettings(Section):
    enabled: bool = False
    """Whether the profiles are used. The checks in a repository's `.covey.toml` always are."""
    concurrency: int = Field(default=2, ge=1, le=1000)
    """How many checks may run at once on this node."""
    profiles: tuple[Profile, ...] = ()
    """At most one for each role and repository."""

    @model_validator(mode="after")
    def _are_apart(self) -> Self:
        names = [profile.name for profile in self.profiles]
        holders: dict[tuple[str, str], str] = {}
        for profile in self.profiles:
            if names.count(profile.name) > 1:
                raise ValueError(f"two profiles are named {profile.name}")
            place = profile.repository and os.path.normpath(os.path.expanduser(profile.repository))
            for role in profile.roles:
                if (other := holders.setdefault((role, place), profile.name)) != profile.name:
                    raise ValueError(f"{other} and {profile.name} both cover the role {role!r} in the same repository")
        return self
