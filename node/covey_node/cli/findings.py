"""What a check of `covey doctor` is given, and what it finds."""

from dataclasses import dataclass
from enum import StrEnum

from covey.client import Client
from covey.errors import CoveyError
from covey.v1.node_pb2 import Status
from covey_node.home import Home


class Result(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"


@dataclass(frozen=True)
class Finding:
    check: str
    result: Result
    text: str
    remedy: str = ""


@dataclass(frozen=True)
class Patient:
    client: Client
    status: Status | CoveyError
    """The node's answer, or why there is none."""
    home: Home | None
    """None under a credential, whose node may be on another machine."""
