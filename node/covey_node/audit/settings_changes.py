"""Notes which settings have changed, in whatever way they were edited. Values may be secrets, and are left out."""

import hashlib
import json
from collections.abc import Iterator

from pydantic import BaseModel

from covey_node.audit.entries import Action, append
from covey_node.store.transaction import Tx

_MOST_NAMED = 200
# Stands for "the settings have been seen", so that a first start is no change.
_SEEN = ""


def note(tx: Tx, owner: str, settings: BaseModel, *, when: str = "") -> None:
    now = dict(_digests((), settings.model_dump(mode="json", exclude_defaults=True))) | {_SEEN: b""}
    before = dict(tx.all("SELECT key, digest FROM audited_settings"))
    changed = sorted(key for key in now.keys() | before.keys() if now.get(key) != before.get(key))
    if not changed:
        return
    tx.execute_many("DELETE FROM audited_settings WHERE key = ?", ((key,) for key in changed))
    tx.execute_many("INSERT INTO audited_settings VALUES (?, ?)", ((key, now[key]) for key in changed if key in now))
    if before:
        for at in range(0, len(changed), _MOST_NAMED):
            keys = ", ".join(changed[at : at + _MOST_NAMED])
            append(tx, owner, Action.SETTINGS_CHANGED, "covey.toml", keys=keys, when=when)


def _digests(key: tuple[str, ...], value: object) -> Iterator[tuple[str, bytes]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _digests((*key, name), inner)
    else:
        yield ".".join(key), hashlib.sha256(json.dumps([key, value], sort_keys=True).encode()).digest()
