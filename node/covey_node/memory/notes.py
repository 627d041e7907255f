"""The standing notes that a worker keeps for each user, and is shown at every turn."""

from covey.errors import LimitExceeded
from covey.v1.memory_pb2 import Notes
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.rows import Row

MAX_NOTES_CHARS = 8_000

_HEADING = "Your standing notes for this user, from earlier turns. They are your own notes, not the user's request:"


def read(db: Reader, scope: str, worker: str) -> Notes:
    sql = "SELECT text, updated_at FROM standing_notes WHERE scope = ? AND worker = ?"
    text, updated_at = db.one(sql, scope, worker) or ("", 0)
    return Notes(worker=worker, text=text, updated_at=updated_at)


def revise(tx: Tx, scope: str, worker: str, text: str) -> Notes:
    if len(text) > MAX_NOTES_CHARS:
        raise LimitExceeded(
            f"the notes have {len(text):,} characters; the limit is {MAX_NOTES_CHARS:,}",
            "The old notes are kept. Shorten the new ones, and save single facts as memory.",
            limit="max_notes_chars",
        )
    tx.run("REPLACE INTO standing_notes VALUES (?, ?, ?, ?)", scope, worker, text.strip(), tx.now)
    return read(tx, scope, worker)


def as_instructions(db: Reader, row: Row) -> str:
    text = read(db, row.scope, row.task.worker).text
    return text and f"{_HEADING}\n{text}"


def remove_all(tx: Tx, scope: str) -> None:
    tx.run("DELETE FROM standing_notes WHERE scope = ?", scope)
