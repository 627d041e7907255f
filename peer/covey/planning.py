"""`Client.plans`: operating a plan by its id."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from covey.errors import WaitTimeout
from covey.landings import Landings
from covey.parts import Part, Twin, blocking, to_cancel
from covey.v1.landing_pb2 import LandingList
from covey.v1.plan_pb2 import ListPlansRequest, Plan, PlanAttemptRequest, PlanPage, PlanRequest, WaitPlanRequest
from covey.v1.task_service_pb2 import TaskReply, WaitTaskRequest
from covey.words import OPEN_STATES, LandingState, State


class Plans(Part):
    async def get(self, plan_id: str) -> Plan:
        return await self._call("GetPlan", PlanRequest(plan_id=plan_id), Plan)

    async def list(self, *, page_size: int = 0, page_token: str = "") -> PlanPage:
        """Newest first, and without their rows."""
        return await self._call("ListPlans", ListPlansRequest(page_size=page_size, page_token=page_token), PlanPage)

    async def wait(
        self, plan_id: str, *, timeout_s: float | None = None, on_landing: Callable[[LandingList], object] | None = None
    ) -> Plan:
        """Returns the ended plan. In a turn it returns at once, and the turn's task is resumed later.

        If tested work is left for the user to land, it goes on as `landings.wait` does, and tells `on_landing`.
        """
        until = None if timeout_s is None else time.monotonic() + timeout_s
        while True:
            left_s = 0 if until is None else max(until - time.monotonic(), 0.001)
            plan = await self._call("WaitPlan", WaitPlanRequest(plan_id=plan_id, timeout_s=left_s), Plan)
            for row in plan.rows if plan.in_turn else ():
                if row.state != State.DROPPED:
                    await self._call("WaitTask", WaitTaskRequest(task_id=row.task_id), TaskReply)
            if plan.ended and not plan.in_turn and LandingState.PASSED in plan.landings:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(None if until is None else until - time.monotonic()):
                        await Landings(self._call).wait(plan_id=plan_id, on_change=on_landing)
                return await self.get(plan_id)
            if plan.ended or plan.in_turn:
                return plan
            if until is not None and time.monotonic() >= until:
                left = sum(number for state, number in plan.counts.items() if state in OPEN_STATES)
                raise WaitTimeout(f"plan {plan_id} has not ended after {timeout_s:g} s: {left:,} open")

    async def cancel(self, plan_id: str, *, attempt: int = 0) -> Plan:
        """Asks each of its tasks to stop. `wait` tells how they ended."""
        request = await to_cancel(self._attempt(plan_id, attempt), PlanAttemptRequest(plan_id=plan_id))
        return await self._call("CancelPlan", request, Plan)

    async def retry(self, plan_id: str, *, attempt: int = 0, timeout_s: float = 0) -> Plan:
        """Retries each of its tasks that has ended without success. Those that timed out get `timeout_s`."""
        (request := await self._attempt(plan_id, attempt)).timeout_s = timeout_s
        return await self._call("RetryPlan", request, Plan)

    async def _attempt(self, plan_id: str, attempt: int) -> PlanAttemptRequest:
        # Naming the attempt first is what makes the call safe to repeat after a lost answer.
        return PlanAttemptRequest(plan_id=plan_id, attempt=attempt or (await self.get(plan_id)).attempt)


class BlockingPlans(Twin[Plans]):
    get = blocking(Plans.get)
    list = blocking(Plans.list)
    wait = blocking(Plans.wait)
    cancel = blocking(Plans.cancel)
    retry = blocking(Plans.retry)
