"""Writes docs/settings.md from the settings' model. With --check, fails if what is there is out of date."""

import sys
from pathlib import Path

from covey_node.config import Settings
from covey_node.settings.reference import reference_markdown

PAGE = Path(__file__).resolve().parent.parent / "docs/settings.md"
INTRODUCTION = """\
<!-- Written by `make generate` from the docstrings of the settings. -->
# Settings

A node reads `covey.toml` in its home (`--home`, `COVEY_HOME`, by default `~/.covey`). An unknown key or a
value out of range stops loading, and the message names the key.

| To | Do |
|---|---|
| See what is in force | `covey config get` |
| Change a key on a running node | `covey config set tasks.timeout_s 600` |
| Go back to its default | `covey config unset tasks.timeout_s` |
| Apply an edit made by hand | `covey config reload`; a bad edit leaves the running settings in force |
| Override the file from the environment | `COVEY_TASKS__TIMEOUT_S=600 covey serve`, with `__` for each dot |

"""


def main() -> None:
    wanted = INTRODUCTION + reference_markdown(Settings)
    if "--check" not in sys.argv:
        PAGE.write_text(wanted, encoding="utf-8")
    elif not PAGE.exists() or PAGE.read_text(encoding="utf-8") != wanted:
        sys.exit("Out of date: docs/settings.md. Run `make generate`.")


if __name__ == "__main__":
    main()
