"""The doctor's checks of the machine that a node's home is on: storage, ports, certificates, what is installed."""

import contextlib
import json
import os
import shutil
import sqlite3
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509

from covey.errors import CoveyError, InvalidSettings
from covey.limits import MIB
from covey.transport import split_chain
from covey.v1.node_pb2 import Status
from covey_node import installation
from covey_node.api.http import tls
from covey_node.api.http.listener import bind
from covey_node.cli.findings import Finding, Patient, Result
from covey_node.cli.settings_access import read_settings
from covey_node.config import Settings
from covey_node.home import Home
from covey_node.membership.settings import OFF, ListenSettings, is_loopback, split_address
from covey_node.settings.loading import load
from covey_node.store import aside
from covey_node.store.litestream import bears_a_second_writer, state_folder
from covey_node.store.migrate import FORMAT_VERSION
from covey_node.store.transaction import Reader

_LOW_BYTES, _FULL_BYTES = 1024 * MIB, 16 * MIB
_LONGEST_CHECK_S = 5
_RENEW_WITHIN = timedelta(days=14)
_RESTORE = "Stop the node, and restore covey.db from a backup."


def _read_only(file: Path) -> "contextlib.closing[sqlite3.Connection]":
    return contextlib.closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True))


async def storage(patient: Patient) -> AsyncIterator[Finding]:
    if home := patient.home:
        yield _folder(home.path)
        if home.database_file.exists():
            yield _database(home.database_file)
        if state_folder(home.database_file).exists() and not bears_a_second_writer(sqlite3.sqlite_version_info):
            text = f"beside Litestream, this Python's SQLite {sqlite3.sqlite_version} can corrupt the database"
            remedy = "Use a Python with SQLite 3.51.3 or later, or stop Litestream and use `covey backup`."
            yield Finding("litestream", Result.WARN, text, remedy)


def _folder(home: Path) -> Finding:
    folder = next(path for path in (home, *home.parents) if os.path.exists(path))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        remedy = "Run as the account that owns it, or name another folder with --home."
        return Finding("storage", Result.FAIL, f"{folder} is not a folder that this account can write", remedy)
    free_bytes = shutil.disk_usage(folder).free
    text = f"{folder} has {free_bytes // MIB:,} MiB free"
    if free_bytes < _LOW_BYTES:
        result = Result.FAIL if free_bytes < _FULL_BYTES else Result.WARN
        return Finding("storage", result, text, "Make room on the disk, or lower tasks.keep_days.")
    if folder == home and folder.stat().st_mode & 0o007:
        return Finding("storage", Result.WARN, f"{text}, but other accounts can look into it", "Give it mode 700.")
    return Finding("storage", Result.OK, text)


def _database(file: Path) -> Finding:
    size_bytes = sum(part.stat().st_size for part in (file, file.with_name(f"{file.name}-wal")) if part.exists())
    text, deadline = f"{file.name} has {size_bytes / MIB:,.1f} MiB", time.monotonic() + _LONGEST_CHECK_S
    try:
        with _read_only(file) as db:
            if (found := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
                return Finding("database", Result.FAIL, f"{file} has format {found}, from a newer Covey", "Upgrade.")
            db.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
            (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_INTERRUPT:
            return Finding("database", Result.OK, f"{text}; what could be checked in {_LONGEST_CHECK_S} s is sound")
        verdict = str(error)
    if verdict != "ok":
        return Finding("database", Result.FAIL, f"{file} cannot be used: {verdict}", _RESTORE)
    return Finding("database", Result.OK, f"{text}, and is sound")


def set_aside(home: Home) -> Status:
    """For a node that is down. The check of the storage reports a file that cannot be read."""
    status = Status()
    with contextlib.suppress(sqlite3.Error), _read_only(home.database_file) as db:
        aside.show(Reader(db), None, status)
    return status


async def _listen_settings(patient: Patient, home: Home) -> ListenSettings | None:
    """Those in force, or those of the next start. The check of the settings reports a file that does not load."""
    if not isinstance(patient.status, CoveyError):
        return ListenSettings(**json.loads((await read_settings(patient.client)).json)["listen"])
    with contextlib.suppress(InvalidSettings):
        return load(Settings, home.settings_file, os.environ).listen
    return None


async def ports(patient: Patient) -> AsyncIterator[Finding]:
    if not (patient.home and (listen := await _listen_settings(patient, patient.home))):
        return
    for door, address in (("api", listen.api), ("mesh", listen.mesh), ("http", listen.http)):
        check = f"port {door}"
        if address == OFF:
            yield Finding(check, Result.OK, "is off")
            continue
        if not isinstance(patient.status, CoveyError):
            text = f"listens on {patient.status.listeners.get(door)}"
        elif patient.home.in_use():
            continue
        else:
            try:
                bind(f"listen.{door}", address).close()
            except InvalidSettings as error:
                yield Finding(check, Result.FAIL, error.message, error.remedy)
                continue
            text = f"{address} is free"
        if door == "http" and not (tls.is_on(listen) or is_loopback(split_address(address)[0])):
            remedy = "Run `covey config set listen.http_tls true`, unless a proxy in front of it has TLS."
            yield Finding(check, Result.WARN, f"{text}, beyond loopback and without TLS", remedy)
        else:
            yield Finding(check, Result.OK, text)


async def certificates(patient: Patient) -> AsyncIterator[Finding]:
    if not (home := patient.home):
        return
    stored = None
    # The check of the database reports one that cannot be read.
    with contextlib.suppress(sqlite3.Error), _read_only(home.database_file) as db:
        stored = db.execute("SELECT certificate, ca_certificate FROM identity").fetchone()
    for whose, der in zip(("node", "mesh"), stored or (), strict=False):
        remedy = "Check this machine's clock. If it is right, start a node in a new home and join it."
        yield _validity(f"certificate {whose}", x509.load_der_x509_certificate(split_chain(der)[0]), remedy)
    if (listen := await _listen_settings(patient, home)) and listen.http_certificate:
        tls.from_files(home, listen)
        given = x509.load_pem_x509_certificates(tls.located(home, listen.http_certificate).read_bytes())[0]
        yield _validity("certificate http", given, "Renew it, and run `covey config reload`.")


def _validity(check: str, certificate: x509.Certificate, remedy: str) -> Finding:
    now, start, end = datetime.now(UTC), certificate.not_valid_before_utc, certificate.not_valid_after_utc
    if not start <= now <= end:
        return Finding(check, Result.FAIL, f"is valid only from {start:%Y-%m-%d} to {end:%Y-%m-%d}", remedy)
    if end - now < _RENEW_WITHIN:
        return Finding(check, Result.WARN, f"ends on {end:%Y-%m-%d}", remedy)
    return Finding(check, Result.OK, f"is valid until {end:%Y-%m-%d}")


async def installed(patient: Patient) -> AsyncIterator[Finding]:
    """As this shell has them, which sends tasks and would start the node."""
    if patient.home:
        yield Finding.of(installation.libraries())
        yield Finding.of(installation.git(needed=False))
