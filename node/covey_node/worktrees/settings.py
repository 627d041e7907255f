"""The settings of worktrees."""

from pydantic import Field

from covey_node.settings.section import Section


class WorktreeSettings(Section):
    max_bundle_mib: int = Field(default=1024, ge=1, le=1_000_000)
    """The largest git bundle or patch that this node makes or takes."""
