"""A node in this process and in a home of its own, for a command that needs one while none runs."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path

import tomlkit

from covey_node.app.node import running
from covey_node.clock import Clock
from covey_node.config import Settings
from covey_node.home import Home
from covey_node.settings.loading import load
from covey_node.trees.removing import scratch


@contextlib.asynccontextmanager
async def passing_node(like: Path) -> AsyncIterator[Path]:
    """Gives its home. It has the sandbox and the limits of the node in `like`, and none of its work or peers."""
    real = load(Settings, Home(like).settings_file, os.environ)
    settings = real.model_dump(mode="json", include={"node", "worktrees"}, exclude_defaults=True)
    hidden = [str(like / os.path.expanduser(path)) for path in (".", *real.node.hidden)]
    settings["node"] = settings.get("node", {}) | {"hidden": hidden, "shutdown_grace_s": 0}
    settings["listen"] = {"api": "127.0.0.1:0", "mesh": "off", "http": "off"}
    # They are meant for the real node, and could give this one its ports or its cluster.
    for name in [name for name in os.environ if name.startswith("COVEY_")]:
        del os.environ[name]
    # Its removal blocks, so that no signal cuts it short.
    with scratch(prefix="covey-") as folder:
        home = Home(folder)
        home.settings_file.write_text(tomlkit.dumps(settings), encoding="utf-8")
        async with running(home, Clock(), asyncio.Event()):
            yield home.path
