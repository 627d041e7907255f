"""A task's report: the first page in its record, the rest in pieces."""

from collections.abc import Callable, Iterator

from covey.limits import PAGE_CHARS
from covey.v1.task_service_pb2 import OutputPage
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks.rows import Row

_PIECE_CHARS = 4 * PAGE_CHARS


class Reports:
    def __init__(self) -> None:
        self.on_piece: list[Callable[[Tx, Row, int, str], None]] = []

    def append(self, tx: Tx, row: Row, text: str) -> None:
        """The caller saves the row."""
        task = row.task
        stored_chars = task.report_chars
        room = max(PAGE_CHARS - stored_chars, 0)
        if room:
            task.report += text[:room]
        for at in range(room, len(text), _PIECE_CHARS):
            self.store_piece(tx, row, stored_chars + at, text[at : at + _PIECE_CHARS])
        task.report_chars = stored_chars + len(text)

    def store_piece(self, tx: Tx, row: Row, start: int, text: str) -> None:
        tx.run("REPLACE INTO report_pieces VALUES (?, ?, ?)", row.seq, start, text)
        for listener in self.on_piece:
            listener(tx, row, start, text)


def forget(tx: Tx, row: Row) -> None:
    tx.run("DELETE FROM report_pieces WHERE task = ?", row.seq)


def pieces(db: Reader, row: Row) -> Iterator[tuple[int, str]]:
    return db.execute("SELECT start, text FROM report_pieces WHERE task = ? ORDER BY start", (row.seq,))


def read_page(db: Reader, row: Row, offset: int) -> OutputPage:
    task = row.task
    offset = min(offset, task.report_chars)
    end = min(offset + PAGE_CHARS, task.report_chars)
    parts = [task.report[offset:end]]
    if end > PAGE_CHARS:
        sql = """SELECT start, text FROM report_pieces WHERE task = ?1 AND start < ?3 AND start >=
                 (SELECT ifnull(max(start), 0) FROM report_pieces WHERE task = ?1 AND start <= ?2) ORDER BY start"""
        parts += [text[max(offset - at, 0) : end - at] for at, text in db.all(sql, row.seq, offset, end)]
    return OutputPage(
        text="".join(parts),
        next_offset=end,
        total_chars=task.report_chars,
        done=row.ended and end == task.report_chars,
        attempt=task.attempt,
        task_id=task.task_id,
        state=task.state,
    )
