"""Trying checks that are not committed yet, for `covey init`."""

from covey.errors import InvalidArgument, PermissionDenied
from covey.v1.check_pb2 import Judgement, JudgementList, TryChecksRequest
from covey_node.checks import declared
from covey_node.checks.trials import Trials
from covey_node.operations.registry import operation
from covey_node.users.callers import Caller
from covey_node.worktrees.bases import Bases


class Trying:
    def __init__(self, bases: Bases, trials: Trials) -> None:
        self._bases, self._trials = bases, trials

    @operation("TryChecks")
    async def try_checks(self, caller: Caller, request: TryChecksRequest) -> JudgementList:
        if not caller.in_person:
            raise PermissionDenied("only the user may try checks, never a worker", "Run their commands yourself.")
        text = declared.text_of(request.checks.encode())
        if not (text and (base := await self._bases.settle(caller, request.base, checks=text))):
            raise InvalidArgument("the request needs a base, and at least one check")
        tried = await self._trials.run(caller.scope, base, base.commit)
        return JudgementList(judgements=[Judgement(decision=each, excerpt=found.excerpt) for each, found in tried])
