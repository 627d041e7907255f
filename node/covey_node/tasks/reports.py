"""A task's report: the first page in its record, the rest in pieces."""

from collections.abc import Callable, Iterator

from covey.limits import PAGE_CHARS
from covey.v1.task_pb2 import Task
from covey.v1.task_service_pb2 import OutputPage
from covey.words import ENDINGS
from covey_node.store.transaction import Reader, Tx
from covey_node.tasks import attempts
from covey_node.tasks.rows import Row

_PIECE_CHARS = 4 * PAGE_CHARS
_PIECES_OF_A_PAGE = """
SELECT start, text FROM report_pieces WHERE task = ?1 AND report_of = ?2 AND start < ?4 AND start >= (
    SELECT ifnull(max(start), 0) FROM report_pieces WHERE task = ?1 AND report_of = ?2 AND start <= ?3
) ORDER BY start"""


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
            start, piece = stored_chars + at, text[at : at + _PIECE_CHARS]
            store_piece(tx, row, began_in(task), start, piece)
            for listener in self.on_piece:
                listener(tx, row, start, piece)
        task.report_chars = stored_chars + len(text)


def copy(tx: Tx, source: Row, row: Row) -> None:
    """To a task that has no report. The caller saves it."""
    row.task.report, row.task.report_chars = source.task.report, source.task.report_chars
    sql = "REPLACE INTO report_pieces SELECT ?, ?, start, text FROM report_pieces WHERE task = ? AND report_of = ?"
    tx.run(sql, row.seq, began_in(row.task), source.seq, began_in(source.task))


def began_in(task: Task) -> int:
    """The attempt that began its report. Text is only ever added, so each attempt reads as far as its own went."""
    return task.report_of or task.attempt


def store_piece(tx: Tx, row: Row, report_of: int, start: int, text: str, *, replace: bool = True) -> None:
    sql = f"INSERT OR {'REPLACE' if replace else 'IGNORE'} INTO report_pieces VALUES (?, ?, ?, ?)"
    tx.run(sql, row.seq, report_of, start, text)


def pieces(db: Reader, row: Row, attempt: int = 0) -> Iterator[tuple[int, str]]:
    task = attempts.get(db, row, attempt)
    sql = "SELECT start, text FROM report_pieces WHERE task = ? AND report_of = ? AND start < ? ORDER BY start"
    return db.execute(sql, (row.seq, began_in(task), task.report_chars))


def read_page(db: Reader, row: Row, offset: int, attempt: int = 0) -> OutputPage:
    task = attempts.get(db, row, attempt)
    offset = min(offset, task.report_chars)
    end = min(offset + PAGE_CHARS, task.report_chars)
    parts = [task.report[offset:end]]
    if end > PAGE_CHARS:
        found = db.all(_PIECES_OF_A_PAGE, row.seq, began_in(task), offset, end)
        parts += [text[max(offset - at, 0) : end - at] for at, text in found]
    return OutputPage(
        text="".join(parts),
        next_offset=end,
        total_chars=task.report_chars,
        done=task.state in ENDINGS and end == task.report_chars,
        attempt=task.attempt,
        task_id=task.task_id,
        state=task.state,
    )
