"""The settings of work orders."""

from pydantic import Field

from covey.limits import MAX_TIMEOUT_S
from covey_node.settings.section import Name, Section

MOST_UNPACKED_MIB = 1_048_576


class OrderSettings(Section):
    max_running: int = Field(default=5, ge=1, le=1000)
    """How many orders this node runs at once. One more is refused."""
    command_timeout_s: float = Field(default=1800, gt=0, le=MAX_TIMEOUT_S)
    """The time limit of each `execute`, `check` and Final Verification."""
    keep_days: float = Field(default=365, gt=0, le=36_500)
    """How long an ended run and its log are kept. Outputs are never removed."""
    max_unpacked_mib: int = Field(default=1024, ge=1, le=MOST_UNPACKED_MIB)
    """The most that an order's materials may unpack to."""
    admin_peers: tuple[Name, ...] = ()
    """Peers whose admins may add and delete this node's orders, and so run any command as its workers."""
