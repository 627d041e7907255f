"""Every record that the client takes or gives, in one place. The files in `proto/` explain their fields."""

from covey.plain import as_data
from covey.v1.audit_pb2 import AuditEntry, AuditPage
from covey.v1.batch_pb2 import Refusal
from covey.v1.check_pb2 import Decision
from covey.v1.coding_pb2 import Base, Check, Move, Verification, Worktree
from covey.v1.habits_pb2 import Habits
from covey.v1.item_pb2 import Item, ItemPage
from covey.v1.landing_pb2 import Landing, LandingList, LandingQueue
from covey.v1.memory_pb2 import Memories, Memory, Notes
from covey.v1.node_pb2 import (
    DrainReply,
    Enrollment,
    Eviction,
    Founding,
    Lapse,
    NewInvite,
    NewUser,
    Occupant,
    Peer,
    SetAside,
    Status,
    User,
    Worker,
)
from covey.v1.order_pb2 import FleetAnswer, FleetReply, Order, OrderPage, Run, RunOutput, RunPage, RunStep
from covey.v1.plan_pb2 import Plan, PlanPage, PlanRow
from covey.v1.schedule_pb2 import Schedule
from covey.v1.task_pb2 import (
    Attempt,
    Attention,
    Candidate,
    Evidence,
    Handoff,
    InboxEntry,
    LateResult,
    Requirement,
    Review,
    Task,
    TaskSpec,
    Usage,
    Waiting,
    WatchDecision,
)
from covey.v1.task_service_pb2 import OutputPage, PlannedTask, PlanReply, SendPlanRequest, TaskPage, TaskTree
from covey.v1.watcher_pb2 import Notification, NotificationPage, Proof, Watcher, WatcherPage
from covey.v1.worktree_pb2 import Checkout, CheckoutList

__all__ = [
    "Attempt",
    "Attention",
    "AuditEntry",
    "AuditPage",
    "Base",
    "Candidate",
    "Check",
    "Checkout",
    "CheckoutList",
    "Decision",
    "DrainReply",
    "Enrollment",
    "Eviction",
    "Evidence",
    "FleetAnswer",
    "FleetReply",
    "Founding",
    "Habits",
    "Handoff",
    "InboxEntry",
    "Item",
    "ItemPage",
    "Landing",
    "LandingList",
    "LandingQueue",
    "Lapse",
    "LateResult",
    "Memories",
    "Memory",
    "Move",
    "NewInvite",
    "NewUser",
    "Notes",
    "Notification",
    "NotificationPage",
    "Occupant",
    "Order",
    "OrderPage",
    "OutputPage",
    "Peer",
    "Plan",
    "PlanPage",
    "PlanReply",
    "PlanRow",
    "PlannedTask",
    "Proof",
    "Refusal",
    "Requirement",
    "Review",
    "Run",
    "RunOutput",
    "RunPage",
    "RunStep",
    "Schedule",
    "SendPlanRequest",
    "SetAside",
    "Status",
    "Task",
    "TaskPage",
    "TaskSpec",
    "TaskTree",
    "Usage",
    "User",
    "Verification",
    "Waiting",
    "WatchDecision",
    "Watcher",
    "WatcherPage",
    "Worker",
    "Worktree",
    "as_data",
]
