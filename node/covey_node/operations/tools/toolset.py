"""Decides which tools a caller has, and runs them."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from google.protobuf.empty_pb2 import Empty

from covey.errors import CoveyError, NotFound, Unauthenticated
from covey.ids import new_id
from covey.v1.tool_pb2 import CallToolRequest, ToolAnswer, ToolDescription, ToolList
from covey_node.operations.registry import Operations, operation
from covey_node.operations.tools.definition import Call, Definition
from covey_node.users.callers import Caller
from covey_node.workers.turn import ActiveTurn, Tool


class ToolSet:
    def __init__(self, node: str, operations: Operations, active_turns: Mapping[int, ActiveTurn]) -> None:
        self._node, self._operations, self._active_turns = node, operations, active_turns
        self._definitions: list[Definition] = []
        # A turn has a tool only if each of these lets it, by the tool's name.
        self.filters: list[Callable[[ActiveTurn, str], bool]] = []

    def add(self, *definitions: Definition) -> None:
        self._definitions += definitions

    def for_turn(self, turn: ActiveTurn) -> list[Tool]:
        async def run(name: str, arguments: Mapping[str, Any]) -> str:
            request = CallToolRequest(name=name, arguments_json=json.dumps(dict(arguments)))
            return (await self.call_tool(turn.caller, request)).text

        offered = self._offered(turn.caller, turn).values()
        return [Tool(each.name, each.description, each.schema, partial(run, each.name)) for each in offered]

    @operation("ListTools")
    async def list_tools(self, caller: Caller, request: Empty) -> ToolList:
        return ToolList(
            tools=[
                ToolDescription(
                    name=each.name,
                    description=each.description,
                    schema_json=json.dumps(each.schema),
                    read_only=each.read_only,
                )
                for each in self._offered(caller, self._turn_of(caller)).values()
            ]
        )

    @operation("CallTool")
    async def call_tool(self, caller: Caller, request: CallToolRequest) -> ToolAnswer:
        try:
            turn = self._turn_of(caller)
            offered = self._offered(caller, turn)
            if not (definition := offered.get(request.name)):
                raise NotFound(f"you have no tool {request.name[:80]!r}", f"Yours are: {', '.join(offered) or 'none'}.")
            call = Call(self._operations, self._node, caller, turn, request.call_id or new_id(), request.base)
            text = await definition.run(call, definition.read(request.arguments_json))
            return ToolAnswer(text=text, undelivered=call.undelivered)
        except CoveyError as error:
            return ToolAnswer(text=error.in_full(), error=error.code)

    def _turn_of(self, caller: Caller) -> ActiveTurn | None:
        if caller.turn_of is not None and caller.turn_of not in self._active_turns:
            raise Unauthenticated("the turn has ended")
        return None if caller.turn_of is None else self._active_turns[caller.turn_of]

    def _offered(self, caller: Caller, turn: ActiveTurn | None) -> dict[str, Definition]:
        return {
            each.name: each
            for each in self._definitions
            if each.offered_to(caller) and (turn is None or all(lets(turn, each.name) for lets in self.filters))
        }
