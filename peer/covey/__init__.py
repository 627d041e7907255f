"""Talking to a Covey node.

Promised are the names here and those of `covey.errors`, `covey.records`, `covey.plans` and `covey.v1`.
Every other module is internal.
"""

from covey.blocking import BlockingClient
from covey.client import Client, TaskOptions
from covey.errors import CoveyError
from covey.turn import Turn
from covey.v1.task_pb2 import Handoff, Task
from covey.words import ENDINGS, Outcome, State

__all__ = [
    "ENDINGS",
    "BlockingClient",
    "Client",
    "CoveyError",
    "Handoff",
    "Outcome",
    "State",
    "Task",
    "TaskOptions",
    "Turn",
]
