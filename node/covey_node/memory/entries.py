"""Saves, finds and deletes a user's entries."""

import math
import re
from collections import defaultdict
from enum import StrEnum

from covey.errors import AlreadyExists, InvalidArgument, LimitExceeded, NotFound
from covey.v1.memory_pb2 import Memories, Memory, RecallRequest, RememberRequest
from covey_node.memory.words import term, words_of
from covey_node.store import aside
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.rows import Row
from covey_node.tasks.specs import check_word

MAX_MEMORIES = 20_000
MAX_MEMORY_CHARS = 4_000
MAX_MEMORY_FILES = 20
MAX_QUERY_CHARS = 500
MAX_RECALLED = 200
_DEFAULT_RECALLED = 10
_COMMIT = re.compile(r"[0-9a-fA-F]{7,64}")


class Basis(StrEnum):
    USER_WORD = "user_word"
    WORKER_WORD = "worker_word"
    CHECK = "check"


def check(request: RememberRequest) -> None:
    if len(request.text) > MAX_MEMORY_CHARS:
        raise LimitExceeded(
            f"the entry has {len(request.text):,} characters; the limit is {MAX_MEMORY_CHARS:,}",
            "Save each fact as an entry of its own.",
            limit="max_memory_chars",
        )
    if not words_of(request.text):
        raise InvalidArgument("the entry has no word by which it could be found")
    if len(request.files) > MAX_MEMORY_FILES:
        raise LimitExceeded(f"an entry may name {MAX_MEMORY_FILES} files", limit="max_memory_files")
    check_word("key", request.key)
    for file in request.files:
        check_word("file", file)
    if request.commit and not _COMMIT.fullmatch(request.commit):
        raise InvalidArgument("commit must be 7 to 64 hexadecimal digits", "Give the commit's id, not a branch.")


def add(tx: Tx, scope: str, memory: Memory, saved_by: Row | None) -> Memory:
    tx.run("INSERT OR IGNORE INTO memory_users VALUES (NULL, ?, 0)", scope)
    user, count = _user(tx, scope)
    if stored := tx.one("SELECT record FROM memories WHERE user = ? AND id = ?", user, memory.id):
        if (earlier := _read(tx, scope, memory.id, stored[0])).text != memory.text:
            raise AlreadyExists(f"the entry {memory.id} exists with another text")
        return earlier
    if count >= MAX_MEMORIES:
        raise LimitExceeded(
            f"this user has {MAX_MEMORIES:,} entries on this node, the limit",
            "The user can delete some with `covey memory forget`.",
            limit="max_memories",
        )
    memory.created_at = tx.now
    turn = (saved_by.seq, saved_by.task.attempt, saved_by.task.turns) if saved_by else (None, 0, 0)
    sql = "INSERT INTO memories VALUES (NULL, ?, ?, ?, ?, ?, ?)"
    seq = tx.run(sql, user, memory.id, *turn, memory.SerializeToString()).lastrowid
    terms = (term(user, word) for word in words_of(" ".join([memory.text, *memory.files])))
    tx.run("INSERT INTO memory_words (rowid, words) VALUES (?, ?)", seq, " ".join(terms))
    tx.run("UPDATE memory_users SET entries = entries + 1 WHERE number = ?", user)
    return memory


def task_ended(tx: Tx, row: Row) -> None:
    """Only the last turn's entries rest on the check: an earlier turn's work may have been rejected."""
    task = row.task
    if task.verification.label != "verified" or row.executor:
        return
    sql = "SELECT seq, id, record FROM memories WHERE task = ? AND attempt = ? AND turn = ?"
    for seq, memory_id, record in tx.all(sql, row.seq, task.attempt, task.turns):
        memory = _read(tx, row.scope, memory_id, record)
        # It was saved before the turn's work was committed, and the check was of that commit.
        memory.basis, memory.commit = Basis.CHECK, task.worktree.commit or memory.commit
        tx.run("UPDATE memories SET record = ? WHERE seq = ?", memory.SerializeToString(), seq)


def search(db: Reader, scope: str, request: RecallRequest) -> Memories:
    if len(request.query) > MAX_QUERY_CHARS:
        raise LimitExceeded(
            f"a query may have {MAX_QUERY_CHARS} characters", "Use a few words.", limit="max_query_chars"
        )
    if (limit := request.limit or _DEFAULT_RECALLED) > MAX_RECALLED:
        raise LimitExceeded(f"a search may return {MAX_RECALLED} entries", limit="max_recalled")
    user, total = _user(db, scope)
    if request.query.strip():
        ranked = _ranked(db, user, total, request.query)
        found, total = ranked[request.offset : request.offset + limit], len(ranked)
    else:
        sql = "SELECT seq FROM memories WHERE user = ? ORDER BY seq DESC LIMIT ? OFFSET ?"
        found = db.column(sql, user, limit, request.offset)
    # One may have been deleted since.
    stored = (db.one("SELECT id, record FROM memories WHERE seq = ? AND user = ?", seq, user) for seq in found)
    return Memories(memories=[_read(db, scope, *row) for row in stored if row], total=total)


def _ranked(db: Reader, user: int, entries: int, query: str) -> list[int]:
    """By the rarity of the words that match, then newest first. FTS5's own rank counts every user's entries."""
    scores = defaultdict[int, float](float)
    for word in words_of(query):
        if holders := db.column("SELECT rowid FROM memory_words WHERE memory_words MATCH ?", f'"{term(user, word)}"'):
            rarity = math.log(1 + entries / len(holders))
            for seq in holders:
                scores[seq] += rarity
    return sorted(scores, key=lambda seq: (scores[seq], seq), reverse=True)


def remove(tx: Tx, scope: str, memory_id: str) -> Memory:
    user, _ = _user(tx, scope)
    if not (removed := tx.column("DELETE FROM memories WHERE user = ? AND id = ? RETURNING record", user, memory_id)):
        raise NotFound(f"there is no entry {memory_id!r}", "`covey memory search` shows your entries.")
    tx.run("UPDATE memory_users SET entries = entries - 1 WHERE number = ?", user)
    return _read(tx, scope, memory_id, removed[0])


def remove_all(tx: Tx, scope: str) -> None:
    tx.run("DELETE FROM memory_users WHERE scope = ?", scope)


def _read(db: Reader, scope: str, memory_id: str, stored: bytes) -> Memory:
    return aside.parsed(db, Memory, stored, f"memory {memory_id}", scope) or Memory(id=memory_id, text=aside.LOST)


def _user(db: Reader, scope: str) -> tuple[int, int]:
    """The user's number and how many entries they have. No user has the number 0."""
    return db.one("SELECT number, entries FROM memory_users WHERE scope = ?", scope) or (0, 0)
