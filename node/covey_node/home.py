"""A node's home folder: where things lie in it, and the lock that keeps it to one node."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from covey.credentials import OWNER_CREDENTIAL_FILE
from covey.errors import InvalidArgument, WrongState


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.settings_file = self.path / "covey.toml"
        self.database_file = self.path / "covey.db"
        self.credential_file = self.path / OWNER_CREDENTIAL_FILE
        self.token_file = self.path / "owner.token"
        self.ca_file = self.path / "ca.pem"
        self.sessions = self.path / "sessions"
        self.workspaces = self.path / "workspaces"
        self.trash = self.path / "trash"
        self.sockets = self.path / "sockets"
        self.log_file = self.path / "node.log"
        self.lock_file = self.path / "node.lock"

    def create(self, first_settings: str) -> None:
        """Makes what is missing, and leaves what is there."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not self.settings_file.exists():
                self.write_private(self.settings_file, first_settings)
        except OSError as error:
            raise InvalidArgument(
                f"{self.path} cannot be a node's home: {error.strerror}", "Name another folder with --home."
            ) from None

    def write_private(self, file: Path, text: str) -> None:
        """Readers see the old text or the new, and only this account can be one."""
        draft = file.with_name(f".{file.name}.new")
        with open(draft, "w", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)) as out:
            out.write(text)
            out.flush()
            os.fsync(out.fileno())
        draft.replace(file)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with self.lock_file.open("a+") as lock:
            lock.seek(0)
            try:
                os.lockf(lock.fileno(), os.F_TLOCK, 0)
            except (BlockingIOError, PermissionError):
                raise WrongState(
                    f"another node (process {lock.read().strip()}) is already running in {self.path}",
                    "Stop it first, or give this one a home of its own with --home.",
                ) from None
            lock.truncate()
            lock.write(str(os.getpid()))
            lock.flush()
            yield

    def wait_until_free(self) -> None:
        with self.lock_file.open("r+") as lock:
            os.lockf(lock.fileno(), os.F_LOCK, 0)

    def in_use(self) -> bool:
        try:
            with self.lock_file.open("r+") as lock:
                os.lockf(lock.fileno(), os.F_TEST, 0)
        except (FileNotFoundError, NotADirectoryError):
            return False
        except (BlockingIOError, PermissionError):
            return True
        return False
