"""`model_messages` was the one table that took a value of any type."""

from sqlite_utils import Database


def step(db: Database) -> None:
    db.execute("UPDATE model_messages SET message = CAST(message AS BLOB) WHERE typeof(message) != 'blob'")
    db.table("model_messages").transform(strict=True)
