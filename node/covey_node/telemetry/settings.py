"""The settings of a node's logs and metrics."""

from typing import Literal

from covey_node.settings.section import Section


class TelemetrySettings(Section):
    log_format: Literal["text", "json"] = "text"
    """`json` writes one object a line."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """`debug` adds a line for each change of a task's state."""
    open_metrics: bool = False
    """Serve `/metrics` without a token. Otherwise it takes an admin's."""
