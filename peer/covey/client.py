"""The asynchronous client: one typed method for each thing that a node can be asked."""

import json
import os
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict, TypeVar, Unpack

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message

from covey.audit import Audit
from covey.backoff import Backoff
from covey.checks import Checks
from covey.connection import Connection
from covey.credentials import find_node
from covey.errors import InvalidArgument, LimitExceeded, ShuttingDown, Unavailable, WaitTimeout, WrongState
from covey.ids import new_id
from covey.items import Items
from covey.landings import Landings, to_land
from covey.limits import MAX_REQUEST_BYTES
from covey.memory import Remembering
from covey.methods import METHODS
from covey.orders import Orders
from covey.parts import several, to_cancel
from covey.planning import Plans
from covey.prompts import read_prompt
from covey.schedules import Schedules
from covey.turn import current_turn
from covey.v1 import node_pb2 as nodes
from covey.v1 import task_service_pb2 as tasks
from covey.v1.approval_pb2 import ApprovalRequest
from covey.v1.coding_pb2 import Base
from covey.v1.task_pb2 import InboxEntry, Task, TaskSpec
from covey.v1.worktree_pb2 import BaseWanted
from covey.watchers import Watchers
from covey.words import ENDINGS, LandingState
from covey.worktrees import Worktrees, imply_worktree

M = TypeVar("M", bound=Message)

_BACKOFF = Backoff.doubling(0.05, 0.25)


class TaskOptions(TypedDict, total=False):
    """The optional fields of `TaskSpec`, which describes them."""

    labels: Mapping[str, str]
    timeout_s: float
    after: Sequence[str]
    after_any: Sequence[str]
    required: bool
    follows: str
    message: bool
    type: str
    due: str
    model: str
    reasoning_effort: str
    max_tokens: int
    max_calls: int
    channel: str
    context: str
    title: str
    worktree: bool
    review: str
    best_of: int
    priority: int
    base: str
    dirty: bool
    land: bool
    # Not of the spec: the repository at whose HEAD a worktree starts. By default the current folder's.
    repository: Path | str | None
    # Nor this: a file that holds the prompt, which is then left out.
    prompt_file: Path | str | None
    # Nor this: the node to hand the task over to, as `SendTaskRequest` describes it.
    origin: str


class Client:
    """Talks to one node, as one user. Concurrent calls share one stream.

    With neither `home` nor `credential` it acts as the turn that it runs in, else by `COVEY_CREDENTIAL`,
    else as the owner of the default home. `address` (or `COVEY_ADDRESS`) takes a credential to another
    node of its mesh. A call waits `connect_timeout_s` for a node that has never answered, and
    `reconnect_timeout_s` for one that has.
    """

    def __init__(
        self,
        *,
        home: Path | str | None = None,
        credential: str | None = None,
        address: str | None = None,
        connect_timeout_s: float = 10,
        reconnect_timeout_s: float = 120,
    ) -> None:
        if home is None and credential is None:
            turn = current_turn.get()
            credential = turn.credential if turn else os.environ.get("COVEY_CREDENTIAL") or None
            address = address or (os.environ.get("COVEY_ADDRESS") if credential and not turn else None)

        self._connect_timeout_s, self._reconnect_timeout_s = connect_timeout_s, reconnect_timeout_s
        self._connection = Connection(
            lambda: find_node(home, credential, address), connect_timeout_s, reconnect_timeout_s
        )
        self.items = Items(self.call)
        self.plans = Plans(self.call)
        self.landings = Landings(self.call)
        self.orders = Orders(self.call)
        self.audit = Audit(self.call)
        self.worktrees = Worktrees(self.call)
        self.checks = Checks(self.call)
        self.schedules = Schedules(self.call)
        self.watchers = Watchers(self.call)
        self.memory = Remembering(self.call)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._connection.close()

    async def call(self, method: str, request: Message, response: type[M]) -> M:
        """Calls any unary method of the wire contract by its name."""
        body = request.SerializeToString()
        if len(body) > MAX_REQUEST_BYTES:
            raise LimitExceeded(
                f"the request has {len(body):,} bytes; the limit is 16 MiB, and 1 MiB for one prompt",
                limit="max_request_bytes",
            )
        repeatable, cut_off, pauses = METHODS[method].repeatable, False, _BACKOFF.pauses()
        give_up_at = time.monotonic() + self._connect_timeout_s
        while True:
            try:
                return response.FromString(await self._connection.call(method, body, repeatable=repeatable))
            except Unavailable as error:
                # The user's home node went away under a call that another node had taken there.
                if repeatable and not cut_off and "cut_off" in error.details:
                    cut_off, give_up_at = True, time.monotonic() + self._reconnect_timeout_s
                if not (cut_off or isinstance(error, ShuttingDown)) or time.monotonic() >= give_up_at:
                    raise
                await pauses.wait()

    # Tasks

    async def send(
        self, worker: str, prompt: str | None = None, *, task_id: str = "", **options: Unpack[TaskOptions]
    ) -> Task:
        """Returns once the task is on the node's disk."""
        return (await self._send(worker, prompt, task_id, options, wait=False)).task

    async def run(
        self, worker: str, prompt: str | None = None, *, task_id: str = "", **options: Unpack[TaskOptions]
    ) -> Task:
        """Sends, then waits, with `land` also for that. Look at the task's `outcome`: a failed one is no exception."""
        reply = await self._send(worker, prompt, task_id, options, wait=True)
        task = reply.task
        if reply.wait_registered:
            return task
        if task.state not in ENDINGS:
            task = await self.wait(task.task_id)
        task = await self.worktrees.bring_home(task, options.get("repository"))
        for entry in (await self.landings.wait([task.task_id])).landings if options.get("land") else ():
            task.notices.extend([f"it was left out: {entry.reason}"] * (entry.state == LandingState.LEFT_OUT))
        return task

    async def _send(
        self, worker: str, prompt: str | None, task_id: str, options: TaskOptions, *, wait: bool
    ) -> tasks.TaskReply:
        for name in ("after", "after_any"):
            if isinstance(options.get(name), str):
                raise TypeError(f"{name} takes a list of ids, not one string")
        fields: dict[str, Any] = dict(options)
        repository, origin = fields.pop("repository", None), fields.pop("origin", None) or ""
        if (prompt_file := fields.pop("prompt_file", None)) is not None:
            if prompt:
                raise InvalidArgument("a task has a prompt or a prompt file, not both")
            prompt = read_prompt(prompt_file)
        elif prompt is None:
            raise TypeError("a task needs a prompt or a prompt_file")
        spec = TaskSpec(worker=worker, prompt=prompt, **fields)
        if origin or (spec.follows and spec.review):
            await self._require_upgraded("another origin" if origin else "a review")
        base = next(iter(await self.worktrees.offer_all([spec], repository)), None) if imply_worktree(spec) else None
        request = tasks.SendTaskRequest(task_id=task_id or new_id(), spec=spec, base=base, wait=wait, origin=origin)
        if spec.land:
            request.base.branch = await self.landings.open(repository)
        return await self.call("SendTask", request, tasks.TaskReply)

    async def _require_upgraded(self, asked: str) -> None:
        """A node of the first release would pass over the field that asks for it."""
        if not (await self.call("OfferBase", Base(), BaseWanted)).HasField("lack"):
            raise WrongState(f"the node's Covey is too old for {asked}", "Upgrade and restart it.")

    async def follow_up(
        self, follows: str, prompt: str | None = None, /, *, task_id: str = "", **options: Unpack[TaskOptions]
    ) -> Task:
        """Sends a new task into the session of an earlier one."""
        options["follows"] = follows
        return await self.send("", prompt, task_id=task_id, **options)

    async def message(self, worker: str, text: str, *, task_id: str = "") -> Task:
        return await self.send(worker, text, task_id=task_id, message=True)

    async def wait(self, task_id: str, *, timeout_s: float | None = None) -> Task:
        """Returns the ended task. In a turn it returns at once, and the turn's task is resumed later."""
        until = None if timeout_s is None else time.monotonic() + timeout_s
        while True:
            left_s = 0 if until is None else max(until - time.monotonic(), 0.001)
            request = tasks.WaitTaskRequest(task_id=task_id, timeout_s=left_s)
            reply = await self.call("WaitTask", request, tasks.TaskReply)
            if reply.task.state in ENDINGS or reply.wait_registered:
                return reply.task
            task_id = reply.task.task_id
            if until is not None and time.monotonic() >= until:
                raise WaitTimeout(f"task {task_id} is still {reply.task.state} after {timeout_s:g} s")

    async def get(
        self, task_id: str, *, with_prompt: bool = False, attempt: int = 0, with_attempts: bool = False
    ) -> Task:
        """With `attempt`, the task as that attempt left it. `with_attempts` adds a list of the attempts before."""
        request = tasks.GetTaskRequest(
            task_id=task_id, with_prompt=with_prompt, attempt=attempt, with_attempts=with_attempts
        )
        return await self.call("GetTask", request, Task)

    async def list_tasks(
        self,
        *,
        states: Sequence[str] = (),
        worker: str = "",
        node: str = "",
        parent_id: str = "",
        plan_id: str = "",
        context: str = "",
        page_size: int = 0,
        page_token: str = "",
    ) -> tasks.TaskPage:
        request = tasks.ListTasksRequest(
            states=several("states", states),
            worker=worker,
            node=node,
            parent_id=parent_id,
            plan_id=plan_id,
            context=context,
            page_size=page_size,
            page_token=page_token,
        )
        return await self.call("ListTasks", request, tasks.TaskPage)

    async def output_page(
        self, task_id: str, offset: int = 0, *, wait: bool = False, attempt: int = 0
    ) -> tasks.OutputPage:
        request = tasks.ReadOutputRequest(task_id=task_id, offset=offset, wait=wait, attempt=attempt)
        return await self.call("ReadOutput", request, tasks.OutputPage)

    async def follow(self, task_id: str, *, live: bool = True, attempt: int = 0) -> AsyncIterator[str]:
        """Yields the report from its start. With `live` it goes on until the attempt ends."""
        page = await self.output_page(task_id, wait=live, attempt=attempt)
        attempt = attempt or page.attempt
        while page.attempt == attempt:
            if page.text:
                yield page.text
            if page.done or (not live and page.next_offset >= page.total_chars):
                return
            page = await self.output_page(page.task_id, page.next_offset, wait=live, attempt=attempt)

    async def output(self, task_id: str, *, attempt: int = 0) -> str:
        """The whole report, as far as it has been written."""
        return "".join([text async for text in self.follow(task_id, live=False, attempt=attempt)])

    async def cancel(self, task_id: str, *, attempt: int = 0) -> Task:
        """Asks a task and its descendants to stop. `wait` tells how it ended."""
        request = await to_cancel(self._attempt(task_id, attempt), tasks.AttemptRequest(task_id=task_id))
        return await self.call("CancelTask", request, Task)

    async def retry(
        self, task_id: str, *, attempt: int = 0, timeout_s: float = 0, on: str = "", abandon: bool = False
    ) -> Task:
        """Replaces the given attempt, by default the current one. `timeout_s` is a new limit for each turn.

        `on` names another worker. `abandon` gives up an open attempt on an unreachable node, which may have acted.
        """
        if timeout_s or on or abandon:
            await self._require_upgraded("a new time limit" if timeout_s else "moving a task")
        request = await self._attempt(task_id, attempt)
        request.timeout_s, request.on, request.abandon = timeout_s, on, abandon
        return await self.call("RetryTask", request, Task)

    async def _attempt(self, task_id: str, attempt: int) -> tasks.AttemptRequest:
        # Naming the attempt first is what makes the call safe to repeat after a lost answer.
        return tasks.AttemptRequest(task_id=task_id, attempt=attempt or (await self.get(task_id)).attempt)

    async def waive(self, task_id: str) -> Task:
        return await self.call("WaiveTask", tasks.TaskRequest(task_id=task_id), Task)

    async def approve(self, task_id: str, request_id: str) -> Task:
        """Grants a request for permission, or approves a commit. Both ids are in its entry of `Task.attention`."""
        return await self.call("ApproveTask", ApprovalRequest(task_id=task_id, request_id=request_id), Task)

    async def deny(self, task_id: str, request_id: str, *, comment: str = "") -> Task:
        """Refuses a request for permission, or sends a commit back to its worker with the comment."""
        request = ApprovalRequest(task_id=task_id, request_id=request_id, comment=comment)
        return await self.call("DenyTask", request, Task)

    async def send_plan(
        self,
        plan: tasks.SendPlanRequest,
        *,
        revise: bool = False,
        land: bool = False,
        origin: str = "",
        repository: Path | str | None = None,
    ) -> tasks.PlanReply:
        """Sends a plan, such as one from `covey.plans.read_plan`. With `land`, `to_land` says which tasks do."""
        request = tasks.SendPlanRequest(plan_id=plan.plan_id, tasks=plan.tasks, revise=revise or plan.revise)
        if origin := origin or plan.origin:
            request.origin = origin
            await self._require_upgraded("another origin")
        for task in to_land(request) if land else ():
            task.spec.land = True
        specs = [task.spec for task in request.tasks if imply_worktree(task.spec)]
        branch = await self.landings.open(repository) if any(spec.land for spec in specs) else ""
        for base in await self.worktrees.offer_all(specs, repository):
            base.branch = branch
            (request.bases.add() if base.ref or base.dirty else request.base).CopyFrom(base)
        return await self.call("SendPlan", request, tasks.PlanReply)

    async def tree(self, task_or_plan_id: str) -> tasks.TaskTree:
        return await self.call("GetTree", tasks.TaskRequest(task_id=task_or_plan_id), tasks.TaskTree)

    async def inbox(self, task_id: str) -> Sequence[InboxEntry]:
        return list((await self.call("ListInbox", tasks.TaskRequest(task_id=task_id), tasks.Inbox)).entries)

    # The node and its mesh

    async def status(self) -> nodes.Status:
        return await self.call("GetStatus", Empty(), nodes.Status)

    async def wait_for_change(self, revision: str = "") -> str:
        """Returns a new revision once anything of the caller's has changed since the given one."""
        return (await self.call("WaitForChange", nodes.Revision(revision=revision), nodes.Revision)).revision

    async def workers(self) -> Sequence[nodes.Worker]:
        return list((await self.call("ListWorkers", Empty(), nodes.WorkerList)).workers)

    async def evict_worker(self, name: str, *, user: str = "") -> nodes.Eviction:
        """Stops the turns and checks that hold a worker of the owner's node now, or only one user's."""
        return await self.call("EvictWorker", nodes.EvictWorkerRequest(name=name, user=user), nodes.Eviction)

    async def pause_worker(self, name: str) -> nodes.Worker:
        return await self.call("PauseWorker", nodes.NameRequest(name=name), nodes.Worker)

    async def resume_worker(self, name: str) -> nodes.Worker:
        return await self.call("ResumeWorker", nodes.NameRequest(name=name), nodes.Worker)

    async def add_user(self, name: str, *, admin: bool = False, node: str = "", expires_at: float = 0) -> nodes.NewUser:
        request = nodes.AddUserRequest(name=name, admin=admin, node=node, expires_at=expires_at)
        user = await self.call("AddUser", request, nodes.NewUser)
        if expires_at and not user.token_expires_at:
            await self.remove_user(name)
            raise WrongState("the founding node's Covey is too old to give a token an end date", "Upgrade it.")
        return user

    async def replace_token(self, name: str, *, expires_at: float | None = None) -> nodes.NewUser:
        """The end date stays, unless one is given, or 0 for none. After replacing your own, make a new client."""
        request = nodes.ReplaceTokenRequest(name=name, expires_at=expires_at or 0, never_expires=expires_at == 0)
        return await self.call("ReplaceToken", request, nodes.NewUser)

    async def users(self) -> Sequence[nodes.User]:
        return list((await self.call("ListUsers", Empty(), nodes.UserList)).users)

    async def remove_user(self, name: str) -> nodes.User:
        return await self.call("RemoveUser", nodes.NameRequest(name=name), nodes.User)

    async def invite(self, *, address: str = "", valid_s: float = 0) -> nodes.NewInvite:
        request = nodes.InvitePeerRequest(address=address, valid_s=valid_s)
        return await self.call("InvitePeer", request, nodes.NewInvite)

    async def join(self, invite: str, *, address: str = "") -> Sequence[nodes.Peer]:
        request = nodes.JoinMeshRequest(invite=invite, address=address)
        return list((await self.call("JoinMesh", request, nodes.PeerList)).peers)

    async def enroll_peer(self, name: str, csr: str = "", *, users: Sequence[str] = ()) -> nodes.Enrollment:
        """Certifies a program that may act for `users`. Without `csr`, it replaces the users of an enrolled one."""
        request = nodes.EnrollPeerRequest(name=name, csr=csr, users=users)
        return await self.call("EnrollPeer", request, nodes.Enrollment)

    async def peers(self) -> Sequence[nodes.Peer]:
        return list((await self.call("ListPeers", Empty(), nodes.PeerList)).peers)

    async def remove_peer(self, name: str) -> nodes.Peer:
        return await self.call("RemovePeer", nodes.NameRequest(name=name), nodes.Peer)

    async def promote_peer(self, name: str) -> nodes.Founding:
        return await self.call("PromotePeer", nodes.NameRequest(name=name), nodes.Founding)

    async def set_standby(self, name: str | None) -> nodes.Founding:
        return await self.call("SetStandby", nodes.NameRequest(name=name or ""), nodes.Founding)

    async def drain(self, *, wait_s: float = 0, undo: bool = False) -> nodes.DrainReply:
        return await self.call("Drain", nodes.DrainRequest(wait_s=wait_s, undo=undo), nodes.DrainReply)

    async def settings(self) -> Mapping[str, Any]:
        reply = await self.call("GetSettings", Empty(), nodes.SettingsReply)
        return dict(json.loads(reply.json))

    async def configure(self, changes: Mapping[str, object]) -> Sequence[str]:
        """Sets dotted keys, or unsets those given as None, all or none. Returns the node's notices."""
        edits = [
            nodes.SettingEdit(key=key, unset=True)
            if value is None
            else nodes.SettingEdit(key=key, json=json.dumps(value, default=os.fspath))
            for key, value in changes.items()
        ]
        reply = await self.call("EditSettings", nodes.EditSettingsRequest(edits=edits), nodes.SettingsReply)
        return list(reply.notices)
