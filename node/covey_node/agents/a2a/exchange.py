"""One message to a remote agent, and all that comes back. One that may have been taken is never sent again."""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator
from dataclasses import replace

import httpx
from a2a.client.errors import A2AClientError
from a2a.types import a2a_pb2 as a2a
from a2a.utils.constants import INTERRUPTED_TASK_STATES, TERMINAL_TASK_STATES
from a2a.utils.errors import A2AError, InternalError, InvalidParamsError, TaskNotFoundError

from covey.backoff import Backoff
from covey_node.agents.a2a import sessions
from covey_node.agents.a2a.connecting import Remote
from covey_node.agents.a2a.parts import Parts, Said
from covey_node.agents.a2a.patience import Patience, response_of
from covey_node.agents.a2a.transcribing import Transcript
from covey_node.workers.turn import ActiveTurn, TurnFailed

_MESSAGES = uuid.UUID("6f1b0c5e-3d0a-4a57-9c39-52c0de7a2a10")
_BACKOFF = Backoff.doubling(0.05, 5.0)
_CONTEXT_LOST = "the agent refused its earlier context, and a new one began without its history"
_MAY_HAVE_ACTED = "It may have acted, so the message was not sent again"


def message_id(turn: ActiveTurn) -> str:
    """With the time of the task's birth, since all users share one token, and an id can be used again once pruned."""
    task = turn.row.task
    return str(
        uuid.uuid5(_MESSAGES, repr((task.origin, task.user, task.task_id, task.created_at, task.attempt, task.turns)))
    )


class Exchange:
    def __init__(self, turn: ActiveTurn, remote: Remote) -> None:
        self._turn, self._remote, self._client = turn, remote, remote.client
        self._session = sessions.load(turn.session_dir, turn.settings.url)
        self._answers = turn.number == 1 and turn.row.task.follows in self._session.asked_in
        self._question = a2a.TaskStatus()
        received = turn.host.folders.workspace(turn.row, turn.settings) / "received"
        self._parts = Parts(received, remote.scrubber, turn.outlasted)
        self.transcript = Transcript(turn.write, turn.output.reader.end_part, remote.scrubber, self._parts)
        self.patience = Patience(turn)
        self.task_id = self._session.asking_id if self._answers else ""
        self.state = a2a.TASK_STATE_UNSPECIFIED
        self._is_task = False
        # What the agent said with its state.
        self.said: Said = ()
        # By id and text: all that it said with any state, and what its task's history holds of this turn.
        self._statuses: dict[tuple[str, Said], None] = {}
        self._history: dict[tuple[str, Said], None] = {}
        # The agent has named its task, or never will.
        self.heard = asyncio.Event()

    @property
    def settled(self) -> bool:
        return self.state in TERMINAL_TASK_STATES or self.state in INTERRUPTED_TASK_STATES

    @property
    def messages(self) -> list[Said]:
        """What belongs in the report. Progress does only if it is all that the agent has said."""
        if self.transcript.has_prose:
            return [self.said]
        progress = self._statuses if self.said else {}
        earlier = [key for key in self._history | self._statuses if key not in progress]
        return [*(text for _, text in earlier if text != self.said), self.said]

    async def run(self) -> None:
        try:
            await self._send(self._session.context_id)
            if not self.settled:
                await self._see_through()
            if self.state == a2a.TASK_STATE_COMPLETED and self._is_task and not self.transcript.has_prose:
                await self._look_for_the_answer()
            if self.state in INTERRUPTED_TASK_STATES:
                task = self._turn.row.task
                await self._keep(asking_id=self.task_id, asked_in=tuple(filter(None, (task.task_id, task.follows))))
        finally:
            self.heard.set()

    async def _send(self, context_id: str) -> None:
        message = a2a.Message(
            message_id=message_id(self._turn),
            context_id=context_id,
            task_id=self.task_id,
            role=a2a.ROLE_USER,
            parts=[a2a.Part(text=self._turn.prompt)],
        )
        # A call that blocks would not name its task until the end, and then nothing could be cancelled.
        wanted = a2a.SendMessageConfiguration(return_immediately=not self._remote.card.capabilities.streaming)
        request = a2a.SendMessageRequest(message=message, configuration=wanted)
        self._turn.acted = True
        try:
            if self._answers:
                await self._keep(asking_id="", asked_in=())
                asking = await self._get()
                self._question = asking.status
                for artifact in asking.artifacts:
                    await self.transcript.skip(artifact)
            await self.patience.until_taken(lambda: self._read(self._client.send_message(request)), give_up=True)
        except TurnFailed:
            raise
        except Exception as error:  # The SDK lets many kinds out of an answer that is not A2A.
            if not self.heard.is_set():
                # A context may expire, and a session that kept naming it would be refused for good.
                if context_id and not self._answers and isinstance(error, InvalidParamsError):
                    await self._send("")
                    await self._turn.output.update(lambda task: task.notices.append(_CONTEXT_LOST))
                    return
                raise self._failure(error) from None
        if not self.heard.is_set():
            raise TurnFailed("agent_lost", f"the agent ended the call without an answer. {_MAY_HAVE_ACTED}")

    async def _see_through(self) -> None:
        """After a broken stream, and for an agent that has none. It only reads."""
        clock, pauses = self._turn.host.clock, _BACKOFF.pauses()
        heard_at = clock.now()
        while True:
            try:
                await self._take(a2a.StreamResponse(task=await self._get()))
                if not self.settled and self._remote.card.capabilities.streaming:
                    # It is refused if the task has just ended, which the next look shows.
                    with contextlib.suppress(A2AError):
                        await self.patience.until_taken(self._subscribe, give_up=False)
                heard_at = clock.now()
            except TurnFailed:
                raise
            except Exception as error:
                if isinstance(error, TaskNotFoundError) or clock.now() - heard_at > self._turn.settings.start_timeout_s:
                    lost = f"the agent's task {self._remote.quote(self.task_id)} was lost"
                    raise TurnFailed(
                        "agent_lost", f"{lost}: {self._remote.explain(error)}. {_MAY_HAVE_ACTED}"
                    ) from None
            if self.settled:
                return
            await pauses.wait()

    async def _look_for_the_answer(self) -> None:
        """Some agents leave it only in the stored task. Others keep no task once it has ended."""
        try:
            await self._take_content(await self._get(history=True))
        except TurnFailed:
            raise
        except Exception as error:
            if not isinstance(error, TaskNotFoundError):
                notice = f"the agent's history may hold its answer, and cannot be read: {self._remote.explain(error)}"
                await self._turn.output.update(lambda task: task.notices.append(notice))

    async def _get(self, *, history: bool = False) -> a2a.Task:
        request = a2a.GetTaskRequest(id=self.task_id, history_length=None if history else 0)

        async def ask() -> a2a.Task:
            async with asyncio.timeout(self._turn.settings.start_timeout_s):
                return await self._client.get_task(request)

        return await self.patience.until_taken(ask, give_up=False)

    async def _subscribe(self) -> None:
        await self._read(self._client.subscribe(a2a.SubscribeToTaskRequest(id=self.task_id)))

    async def _read(self, events: AsyncIterator[a2a.StreamResponse]) -> None:
        async with contextlib.aclosing(events):  # type: ignore[type-var]
            async for event in events:
                await self._take(event)
                if self.settled:
                    return

    async def _take(self, event: a2a.StreamResponse) -> None:
        match event.WhichOneof("payload"):
            case "message" if self._is_task:
                # Within a task it is progress: only the task's state says how the work ended.
                self._statuses[event.message.message_id, await self._parts.texts(event.message)] = None
            case "message":
                await self._named(event.message.task_id, event.message.context_id)
                self.state, self.said = a2a.TASK_STATE_COMPLETED, await self._parts.texts(event.message)
            case "task":
                await self._named(event.task.id, event.task.context_id)
                await self._take_content(event.task)
                await self._note(event.task.status)
            case "status_update":
                await self._named(event.status_update.task_id, event.status_update.context_id)
                await self._note(event.status_update.status)
            case "artifact_update":
                await self._named(event.artifact_update.task_id, event.artifact_update.context_id)
                await self.transcript.add(event.artifact_update.artifact, append=event.artifact_update.append)

    async def _take_content(self, task: a2a.Task) -> None:
        for artifact in task.artifacts:
            await self.transcript.add(artifact, append=False, snapshot=True)
        ours = [at for at, message in enumerate(task.history) if message.message_id == message_id(self._turn)]
        # A history that lacks an answer to the agent's question is still that of the turn before.
        if ours or not self._answers:
            asked = ours or [at for at, message in enumerate(task.history) if message.role == a2a.ROLE_USER]
            for message in task.history[max(asked, default=-1) + 1 :]:
                if message.role == a2a.ROLE_AGENT:
                    self._history[message.message_id, await self._parts.texts(message)] = None

    async def _note(self, status: a2a.TaskStatus) -> None:
        self._is_task = True
        # Until the agent has read an answer, its task still shows the question.
        if status == self._question and (status.HasField("timestamp") or status.HasField("message")):
            return
        self.state, self.said = status.state, await self._parts.texts(status.message)
        if self.said:
            self._statuses[status.message.message_id, self.said] = None

    async def _named(self, task_id: str, context_id: str) -> None:
        self.task_id = self.task_id or task_id
        if context_id and context_id != self._session.context_id:
            await self._keep(context_id=context_id)
        self.heard.set()

    async def _keep(self, **changes: str | tuple[str, ...]) -> None:
        self._session = replace(self._session, **changes)  # type: ignore[arg-type]
        await self._turn.outlasted(lambda: asyncio.to_thread(sessions.keep, self._turn.session_dir, self._session))

    def _failure(self, error: Exception) -> TurnFailed:
        why, response = self._remote.explain(error), response_of(error)
        if isinstance(error.__cause__, httpx.ConnectError | httpx.ConnectTimeout):
            return TurnFailed("cannot_start", f"the agent cannot be reached: {why}")
        turned_away = response is not None and response.is_client_error
        if turned_away or (isinstance(error, A2AError) and not isinstance(error, A2AClientError | InternalError)):
            return TurnFailed("agent_refused", f"the agent refused the message: {why}")
        return TurnFailed("agent_lost", f"the call to the agent failed: {why}. {_MAY_HAVE_ACTED}")
