"""What a session remembers of its remote agent, in a file in the session's folder."""

import dataclasses
import json
import os
from dataclasses import dataclass
from pathlib import Path

_FILE = "a2a-session.json"


@dataclass(frozen=True, slots=True)
class Session:
    url: str
    context_id: str = ""
    # The remote task that waits for input, and the tasks here whose follow-up is its answer.
    asking_id: str = ""
    asked_in: tuple[str, ...] = ()


def load(folder: Path, url: str) -> Session:
    """Another agent knows nothing of the ids that the last one gave out."""
    try:
        stored = json.loads((folder / _FILE).read_bytes())
    except FileNotFoundError:
        return Session(url)
    session = Session(**stored | {"asked_in": tuple(stored["asked_in"])})
    return session if session.url == url else Session(url)


def keep(folder: Path, session: Session) -> None:
    draft = folder / f"{_FILE}.new"
    with draft.open("w") as file:
        json.dump(dataclasses.asdict(session), file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(folder / _FILE)
