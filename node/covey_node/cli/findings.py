"""What a check of `covey doctor` is given, and what it finds."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from covey.client import Client
from covey.errors import CoveyError
from covey.v1.node_pb2 import Status
from covey.v1.probe_pb2 import Probe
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

    @classmethod
    def of(cls, probe: Probe) -> Self:
        return cls(probe.check, Result(probe.result), probe.text, probe.remedy)


@dataclass(frozen=True)
class Patient:
    client: Client
    status: Status | CoveyError
    """The node's answer, or why there is none."""
    home: Home | None
    """None under a credential, whose node may be on another machine."""
