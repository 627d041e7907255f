"""Makes git in a new checkout commit as the user's own would."""

import os
import re
import shlex
from pathlib import Path

from covey.v1.habits_pb2 import Habits

TRAILER = "Covey-Worker"

# What git itself takes out of a name, and all that could end a line of its settings or of a commit.
_NOT_IN_A_NAME = re.compile(r"[\x00-\x1f\x7f<>]")
# Unlike `commit-msg`, this hook also runs under `--no-verify`. Git needs a last line that is ended.
_HOOK = """#!/bin/sh
test -z "$(tail -c 1 "$1")" || echo >> "$1"
exec git interpret-trailers --in-place --no-divider --if-exists addIfDifferent --trailer {trailer} "$1"
"""


def identity(habits: Habits, worker: str) -> tuple[str, str]:
    """The user's name and address. The worker's stands in for what they have not set."""
    name, email = (_NOT_IN_A_NAME.sub("", text).strip() for text in (habits.name, habits.email))
    return next(each for each in (name, email, worker) if each.strip(" .,:;\"'\\")), email or worker


def write_habits(git_dir: Path, habits: Habits, worker: str) -> None:
    """Only for a repository that no worker has had yet. `worker` is its address."""
    name, email = (text.replace("\\", "\\\\").replace('"', '\\"') for text in identity(habits, worker))
    # The worker's git also reads the settings of whoever runs the node, whose keys the sandbox hides.
    settings = [
        *(f'[{role}]\nname = "{name}"\nemail = "{email}"' for role in ("user", "author", "committer")),
        "[commit]\ngpgSign = false\n[tag]\ngpgSign = false\nforceSignAnnotated = false",
        f"[core]\nexcludesFile = {os.devnull}\n",
    ]
    for path, text in {
        "config": "\n".join(settings).encode(),
        "info/exclude": habits.excludes,
        "info/attributes": habits.filter_attributes,
        "hooks/prepare-commit-msg": _HOOK.format(trailer=shlex.quote(f"{TRAILER}: {worker}")).encode(),
    }.items():
        (git_dir / path).parent.mkdir(exist_ok=True)
        with (git_dir / path).open("ab") as file:
            file.write(text)
    (git_dir / "hooks/prepare-commit-msg").chmod(0o755)
