"""A settings model with one key of each kind."""

from typing import Literal

from pydantic import Field, model_validator

from covey_node.settings.section import Name, Section


class Node(Section):
    name: Name = "home"
    """What peers call | this
    node."""
    concurrency: int = Field(8, ge=1, le=64)
    grace_s: float | None = Field(None, gt=0)
    hidden: tuple[str, ...] = ()


class Worker(Section):
    role: str = ""
    runner: Literal["command", "python"] = "command"
    command: str | list[str] | None = None
    persistent: bool = True
    env: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _python_has_no_command(self):
        if self.runner == "python" and self.command:
            raise ValueError("a python worker takes no command")
        return self


class Hook(Section):
    url: str


class Settings(Section):
    node: Node = Node()
    workers: dict[Name, Worker] = Field(default_factory=dict)
    """One table for each worker."""
    hooks: list[Hook] = Field(default_factory=list)
