"""Searching, on a real store."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from covey.errors import LimitExceeded
from covey.ids import new_id
from covey.v1.memory_pb2 import Memory, RecallRequest
from covey_node.clock import Clock
from covey_node.memory import entries
from covey_node.memory.words import words_of
from covey_node.store.database import Store


@pytest.fixture
async def store(tmp_path):
    store = Store(tmp_path / "covey.db", Clock())
    yield store
    await store.close()


async def save(store, scope, *texts):
    return await store.write(lambda tx: [entries.add(tx, scope, Memory(id=new_id(), text=t), None) for t in texts])


def found(store, scope, query, **more):
    return [memory.text for memory in entries.search(store.reader, scope, RecallRequest(query=query, **more)).memories]


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Deploying needs two approvals", "how do I deploy?"),
        ("Das CAFÉ an der Straße", "cafe\u0301"),
        ("Das CAFÉ an der Straße", "STRASSE"),
        ("call parse_header() in src/http.py", "parse_header"),
        ("数据库的端口是5432", "端口"),
        ("Пароль хранится в сейфе", "пароль"),
        ("परीक्षण विफल हुआ", "परीक्षण"),
        ("do NOT use tabs", "NOT"),
        ("tabs are banned", 'words: "tabs* OR (NEAR ^-'),
    ],
)
async def test_an_entry_is_found_by_its_words_however_they_are_typed(store, text, query):
    await save(store, "ann", text, "something else entirely")
    assert found(store, "ann", query) == [text]


async def test_any_text_is_a_query_and_finds_nothing_of_another_user(store):
    await save(store, "ann", "a b 0 1 00000001a words")
    await save(store, "bob", "zzzzzz")

    @settings(derandomize=True, deadline=None, max_examples=150)
    @given(st.text(min_size=1, max_size=40) | st.text('"*^:(){}-+, \0ab01', min_size=1))
    def holds(query):
        assert found(store, "bob", query) == ([] if query.strip() else ["zzzzzz"])
        assert all(word.isalnum() for word in words_of(query))

    holds()
    assert found(store, "bob", "00000001a") == found(store, "no one", "a") == []


async def test_rare_words_rank_first_whatever_other_users_have_saved(store):
    await save(store, "ann", "postgres port", "postgres backup", "the port", "a port", "lunch")
    ranked = ["postgres port", "postgres backup", "a port", "the port"]
    assert found(store, "ann", "postgres port") == ranked
    await save(store, "bob", *["postgres"] * 200)
    assert found(store, "ann", "postgres port") == ranked
    assert found(store, "ann", "postgres port", limit=2, offset=1) == ranked[1:3]
    assert found(store, "ann", "", limit=2) == ["lunch", "a port"]


async def test_a_full_memory_refuses_more_until_an_entry_is_forgotten(store, monkeypatch):
    monkeypatch.setattr(entries, "MAX_MEMORIES", 2)
    _, second = await save(store, "ann", "one", "two")
    with pytest.raises(LimitExceeded):
        await save(store, "ann", "three")
    await store.write(lambda tx: entries.remove(tx, "ann", second.id))
    await save(store, "ann", "three")
    assert (found(store, "ann", "two"), found(store, "ann", "")) == ([], ["three", "one"])


async def test_removing_a_user_empties_their_part_of_the_index(store):
    await save(store, "ann", "secret")
    await store.write(lambda tx: entries.remove_all(tx, "ann"))
    assert store.reader.all("SELECT * FROM memory_words") == store.reader.all("SELECT * FROM memories") == []
