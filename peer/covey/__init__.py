"""Talking to a Covey node. The refusals are in `covey.errors`, and the wire contract in `covey.v1`."""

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
