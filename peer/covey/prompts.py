"""Reads a prompt that is kept in a file."""

import os
from pathlib import Path

from covey.errors import InvalidArgument, LimitExceeded
from covey.limits import MAX_PROMPT_BYTES, MIB


def read_prompt(path: Path | str, folder: Path | str = "") -> str:
    """A relative path starts at `folder`. Line ends become `\\n`, as they do in a plan file."""
    path = Path(folder, os.path.expanduser(path))
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_PROMPT_BYTES + 1)
    except UnicodeDecodeError:
        raise InvalidArgument(f"the prompt file {path} is not UTF-8", "Save it as UTF-8.") from None
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", error)
        raise InvalidArgument(f"the prompt file {path} cannot be read: {why}", "Check the path.") from None
    if len(text.encode()) > MAX_PROMPT_BYTES:
        raise LimitExceeded(
            f"the prompt file {path} is over the limit of {MAX_PROMPT_BYTES // MIB} MiB",
            "Put the material in a file that the worker can read.",
            limit="max_prompt_bytes",
        )
    if "\0" in text:
        raise InvalidArgument(f"the prompt file {path} is not UTF-8", "Save it as UTF-8.")
    if not text.strip():
        raise InvalidArgument(f"the prompt file {path} is empty", "Write the request in it.")
    return text
