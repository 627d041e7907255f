"""The form of the log: text or JSON, with the node and the task on each line, and no secrets."""

import json
import logging
import os
import re
from contextvars import ContextVar
from datetime import UTC, datetime

from covey_node.telemetry.settings import TelemetrySettings

# The task whose turn is running. Elsewhere a line names its task with `extra={"task_id": ...}`.
current_task_id = ContextVar("current_task_id", default="")

_HIDDEN = "[hidden]"
_PACKAGES = ("covey", "covey_node")
# Covey's tokens, credentials and invites; any bearer token; the user and password in a URL.
_SECRETS = (
    r"cvy_[\w-]{20,}",
    r"covey(?:-invite)?1\.[\w=-]{20,}",
    r"(?<=[Bb]earer )[\w.~+/=-]{16,}",
    r"(?<=://)[^\s/@:]*:[^\s/@]+(?=@)",
)
_SECRET_NAME = re.compile(r"(?:^|_)(?:KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL)S?(?:_|$)", re.IGNORECASE)
_SHORTEST_SECRET_CHARS = 8
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(9), *range(11, 32), *range(127, 160))} | {10: "\n    "}


class LineFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__()
        self.node, self.as_json = "", False
        values = {v for k, v in os.environ.items() if _SECRET_NAME.search(k) and len(v) >= _SHORTEST_SECRET_CHARS}
        self._secrets = re.compile("|".join([*map(re.escape, sorted(values, key=len, reverse=True)), *_SECRETS]))

    def format(self, record: logging.LogRecord) -> str:
        task_id = getattr(record, "task_id", "") or current_task_id.get()
        message = self._secrets.sub(_HIDDEN, record.getMessage())
        trouble = self._secrets.sub(_HIDDEN, self.formatException(record.exc_info)) if record.exc_info else ""
        if self.as_json:
            time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            line = {"time": time, "level": record.levelname.lower(), "node": self.node, "task_id": task_id or None}
            return json.dumps(
                line | {"logger": record.name, "message": message} | ({"exception": trouble} if trouble else {})
            )
        where = f"{self.node} task_id={task_id}" if task_id else self.node
        text = f"{self.formatTime(record)} {record.levelname:<7} [{where}] {message}\n{trouble}".rstrip()
        # Further lines are indented, so that text from a user cannot pass for a line of the node's.
        return text.translate(_CONTROLS)


def start() -> None:
    """For a process that is a node. One that runs inside another program leaves the log to that program."""
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.captureWarnings(True)


def configure(node: str, settings: TelemetrySettings) -> None:
    for handler in logging.root.handlers:
        if isinstance(formatter := handler.formatter, LineFormatter):
            formatter.node, formatter.as_json = node, settings.log_format == "json"
            for package in _PACKAGES:
                logging.getLogger(package).setLevel(settings.log_level.upper())
