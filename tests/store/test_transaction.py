"""Deferring a write changes when it runs, and nothing that anyone can see."""

import contextlib
import random
import sqlite3

import pytest

from covey_node.store.transaction import CarefulTx, Tx


def some_steps(dice, depth=0):
    actions = ["run", "defer", "bump", "bump", "read", *["succeed", "fail"] * (depth < 3)]
    return [
        (action, some_steps(dice, depth + 1) if action in ("succeed", "fail") else dice.randint(1, 3))
        for action in dice.choices(actions, k=dice.randint(0, 6))
    ]


class Refused(Exception):
    pass


def open_transaction(kind):
    connection = sqlite3.connect(":memory:", isolation_level=None)
    connection.executescript("CREATE TABLE log (key); CREATE TABLE counts (key PRIMARY KEY, count); BEGIN")
    return contextlib.closing(connection), kind(connection, 0)


def bump(tx, key, count):
    """As the ledger writes a row: an insert, then updates that are guarded on the last."""
    if count == 1:
        tx.defer_row(key, "INSERT INTO counts (count, key) VALUES (?, ?)", (count,), (key,))
    else:
        tx.defer_row(key, "UPDATE counts SET count = ? WHERE key = ? AND count = ?", (count,), (key, count - 1))


def play(tx, steps, expected):
    for action, subject in steps:
        if action in ("run", "defer"):
            getattr(tx, action)("INSERT INTO log VALUES (?)", subject)
            expected["log"] = [*expected["log"], subject]
        elif action == "bump":
            expected["counts"] = expected["counts"] | {subject: expected["counts"].get(subject, 0) + 1}
            bump(tx, subject, expected["counts"][subject])
        elif action == "read":
            assert tx.column("SELECT key FROM log ORDER BY rowid") == expected["log"]
            assert dict(tx.all("SELECT key, count FROM counts")) == expected["counts"]
        else:
            before = dict(expected)

            def work(tx, action=action, steps=subject):
                play(tx, steps, expected)
                if action == "fail":
                    raise Refused

            try:
                tx.attempt(work)
            except Refused:
                expected.update(before)


@pytest.mark.parametrize("kind", [Tx, CarefulTx])
def test_any_mix_of_deferred_writes_and_nested_attempts_is_all_or_nothing_and_in_order(kind):
    for seed in range(500):
        closing, tx = open_transaction(kind)
        with closing:
            play(tx, [*some_steps(random.Random(seed)), ("read", 0)], {"log": [], "counts": {}})


@pytest.mark.parametrize("kind", [Tx, CarefulTx])
def test_a_deferred_write_to_a_row_that_has_changed_is_noticed(kind):
    closing, tx = open_transaction(kind)
    with closing:
        bump(tx, 1, 1)
        tx.run("UPDATE counts SET count = 7")
        with pytest.raises(AssertionError, match="row 1 changed"):
            bump(tx, 1, 2)
            tx.catch_up()
