"""What a tool is made of. A feature adds its own with `core.tools.add`."""

import inspect
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar, get_type_hints

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from covey.errors import InvalidArgument
from covey.v1.coding_pb2 import Base
from covey_node.operations.registry import Operations
from covey_node.users.callers import Caller
from covey_node.workers.turn import ActiveTurn

M = TypeVar("M", bound=Message)

MAX_UINT32 = 2**32 - 1
_FAULTS_NAMED = 5


class Arguments(BaseModel):
    """A field's docstring is what the model reads. An unknown argument, such as `user`, changes nothing."""

    model_config = ConfigDict(
        extra="ignore",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: object) -> object:
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given


@dataclass(frozen=True, slots=True)
class Call:
    """Who uses a tool, and the way to act for them."""

    operations: Operations
    node: str
    caller: Caller
    # None for an outside agent, which cannot be resumed.
    turn: ActiveTurn | None
    # The same in each repeat of this call, so it serves as the id of whatever the call creates.
    id: str
    # Where a worktree that it asks for starts.
    base: Base
    # What the tool adds here becomes `ToolAnswer.undelivered`.
    undelivered: list[str] = field(default_factory=list)

    async def ask(self, method: str, request: Message, response: type[M]) -> M:
        return await self.operations.ask(self.caller, method, request, response)


Run = Callable[[Call, Any], Awaitable[str]]
Audience = Callable[[Caller], bool]


def everyone(caller: Caller) -> bool:
    return True


def workers(caller: Caller) -> bool:
    return caller.turn_of is not None


def outside_agents(caller: Caller) -> bool:
    return caller.turn_of is None


@dataclass(frozen=True)
class Definition:
    name: str
    description: str
    arguments: type[Arguments]
    run: Run
    read_only: bool
    offered_to: Audience

    @cached_property
    def schema(self) -> Mapping[str, Any]:
        """Without titles and empty defaults, which would only cost tokens."""
        whole = self.arguments.model_json_schema()
        for argument in whole["properties"].values():
            argument.pop("title", None)
            if not argument.get("default", True):
                del argument["default"]
        return {key: value for key, value in whole.items() if key not in ("title", "description")}

    def read(self, arguments_json: str) -> Arguments:
        try:
            return self.arguments.model_validate_json(arguments_json or "{}")
        except ValidationError as error:
            faults = error.errors(include_input=False)[:_FAULTS_NAMED]
            said = "; ".join(f"{'.'.join(map(str, f['loc'])) or 'arguments'}: {f['msg']}" for f in faults)
            raise InvalidArgument(said, f"Correct the arguments and call {self.name} again.") from None


def tool(*, name: str = "", read_only: bool = False, offered_to: Audience = everyone) -> Callable[[Run], Definition]:
    """Marks `async def name(call: Call, given: SomeArguments) -> str`, whose docstring the model reads.

    It refuses by raising a `CoveyError`, and must be safe to repeat with the same `call.id`.
    """

    def define(run: Run) -> Definition:
        _, given = inspect.signature(run).parameters
        description = " ".join((run.__doc__ or "").split())
        return Definition(name or run.__name__, description, get_type_hints(run)[given], run, read_only, offered_to)

    return define


def fields_of(record: Message, *names: str) -> dict[str, Any]:
    """The named fields that are set. An agent sees no others, so a new field never leaks to it."""
    whole = MessageToDict(record, preserving_proto_field_name=True)
    return {name: whole[name] for name in names if name in whole}


def as_json(**members: object) -> str:
    """One object, without the members that are empty text."""
    return json.dumps({name: value for name, value in members.items() if value != ""}, ensure_ascii=False)
