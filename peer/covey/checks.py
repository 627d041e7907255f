"""`Client.checks`: the record of a task's acceptance checks."""

from collections.abc import Sequence

from covey.parts import Part, Twin, blocking
from covey.v1.check_pb2 import Decision, DecisionList, ReadCheckOutputRequest
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import AttemptRequest, GetTaskRequest, TaskRequest
from covey.v1.worktree_pb2 import Chunk


class Checks(Part):
    async def decisions(self, task_id: str) -> Sequence[Decision]:
        """Oldest first."""
        return list((await self._call("ListDecisions", TaskRequest(task_id=task_id), DecisionList)).decisions)

    async def recheck(self, task_id: str, *, attempt: int = 0) -> Task:
        """Has the files of the given attempt, by default the current one, judged again. It starts no turn."""
        attempt = attempt or (await self._call("GetTask", GetTaskRequest(task_id=task_id), Task)).attempt
        return await self._call("RecheckTask", AttemptRequest(task_id=task_id, attempt=attempt), Task)

    async def output(self, decision_id: str, check: str) -> bytes:
        """All that one check printed. Only the node that ran it has this."""
        request, parts = ReadCheckOutputRequest(decision_id=decision_id, check=check), []
        while data := (await self._call("ReadCheckOutput", request, Chunk)).data:
            parts.append(data)
            request.offset += len(data)
        return b"".join(parts)


class BlockingChecks(Twin[Checks]):
    decisions = blocking(Checks.decisions)
    recheck = blocking(Checks.recheck)
    output = blocking(Checks.output)
