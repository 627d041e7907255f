"""What a toolchain needs in order to behave as in the node's shell: variables, settings files, and room to write.

In a sandbox the home folder is read-only and all but empty. So each tool is pointed at folders of the user's own, into
which the node's versions are linked, and finds its settings where they always are, without their secrets.
"""

from covey_node.workspaces.toolchains.caches import Room, follow_xdg, furnish, programs
from covey_node.workspaces.toolchains.environment import overlay, search_path, variables
from covey_node.workspaces.toolchains.settings_files import needed, package_settings, with_secrets

__all__ = [
    "Room",
    "follow_xdg",
    "furnish",
    "needed",
    "overlay",
    "package_settings",
    "programs",
    "search_path",
    "variables",
    "with_secrets",
]
