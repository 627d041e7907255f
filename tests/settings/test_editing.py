import pytest

from covey.errors import InvalidSettings
from covey.v1.node_pb2 import SettingEdit as Edit
from covey_node.settings.editing import edited
from covey_node.settings.keys import value_at
from covey_node.settings.loading import load
from tests.settings.model import Settings

TEXT = """# Mine.
[workers.rook]
role = "old"  # why

# About the node.
[node]
name = "a"
"""


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "covey.toml"
    path.write_text(TEXT)
    return path


def saved(path, *edits):
    draft = edited(Settings, path, {}, edits)
    draft.save()
    assert load(Settings, path, {}) == draft.settings
    return draft


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("node.name", "123", "123"),
        ("node.concurrency", "4", 4),
        ("node.hidden", "~/.ssh", ["~/.ssh"]),
        ("workers.rook.persistent", "False", False),
        ("workers.rook.command", '["a","b"]', ["a", "b"]),
        ("workers.rook.command", '[ "$x" = y ] && make', '[ "$x" = y ] && make'),
        ("workers.rook.role", 'a"\r\n[node]\x1b', 'a"\r\n[node]\x1b'),
        ('workers.new.env."a.b"', "true", "true"),
        ("hooks.0.url", "u", "u"),
    ],
)
def test_text_is_read_by_the_type_of_its_key(path, key, text, value):
    assert value_at(saved(path, Edit(key=key, text=text)).settings.model_dump(mode="json"), key) == value


@pytest.mark.parametrize(
    "layout",
    [
        "",
        TEXT,
        'node.name = "a"\nworkers.rook.role = "x"\nworkers.rook.persistent = true',
        'workers = {rook = {role = "x"}}\nhooks = [{url = "a"}]',
        '[workers]\nrook.role = "x"\nwren = {role = "y"}',
        '[workers.rook]\nrole="x"\n[node]\n[workers.wren]\n[[hooks]]\nurl="a"\n[workers.rook.env]\nA = "1"',
        '[workers.rook.env]\nA = "1"',
    ],
)
@pytest.mark.parametrize(
    "edit",
    [
        Edit(key="workers.new", json='{"role": "r", "command": null, "env": {"A": "b"}}'),
        Edit(key="workers.new", json="{}"),
        Edit(key="workers.rook", json='{"command": ["x"]}'),
        Edit(key="workers.rook", json="{}"),
        Edit(key="workers.rook", unset=True),
        Edit(key="workers.rook.role", unset=True),
        Edit(key="workers.rook.env.A", unset=True),
        Edit(key="workers.rook.env.B", text="2"),
        Edit(key="node.concurrency", text="2"),
        Edit(key="hooks", json='[{"url": "b"}, {"url": "c"}]'),
        Edit(key="hooks", json="[]"),
    ],
)
def test_the_saved_file_holds_the_draft_in_any_layout(path, layout, edit):
    path.write_text(layout)
    draft = edited(Settings, path, {}, [edit])
    draft.save()
    assert load(Settings, path, {}) == draft.settings


def test_saving_keeps_comments_line_ends_mode_and_link(path):
    path.write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    path.chmod(0o640)
    link = path.with_name("link.toml")
    link.symlink_to(path)
    saved(link, Edit(key="workers.rook.role", text="new"))
    assert path.read_bytes() == TEXT.replace("old", "new").replace("\n", "\r\n").encode("utf-8-sig")
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o640)


def test_removing_a_table_keeps_the_comment_on_the_next(path):
    saved(path, Edit(key="workers.rook", unset=True))
    assert "# About the node.\n[node]" in path.read_text()
    assert "rook" not in path.read_text()


@pytest.mark.parametrize("position", [0, 1, 4, 8])
@pytest.mark.parametrize("in_a_string", [False, True])
def test_an_edit_among_many_tables_changes_only_its_own_lines(path, position, in_a_string):
    text = "".join(f'\n# No. {n}\n[workers.w{n}]\nrole = "r{n}"\n[workers.w{n}.env]\nA = "a"\n' for n in range(9))
    if in_a_string:
        text += 'B = """\n[workers.w2]\n[workers.w3]\n[workers.w5]\n"""\n'
    path.write_text(text)
    saved(path, Edit(key=f"workers.w{position}.role", text="new"), Edit(key="workers.w6.env.A", unset=True))
    expected = text.replace(f'"r{position}"', '"new"').replace('w6.env]\nA = "a"\n', "w6.env]\n")
    assert path.read_text() == expected


def test_nothing_is_written_before_save_or_without_edits(path):
    edited(Settings, path, {}, [Edit(key="node.name", text="b")])
    saved(path.with_name("none.toml"))
    assert [file.read_text() for file in path.parent.iterdir()] == [TEXT]


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (Edit(key="node.nam", text="b"), "did you mean node.name"),
        (Edit(key="node.nam", unset=True), "did you mean node.name"),
        (Edit(key="node..name", text="b"), "is not a key"),
        (Edit(key="node.name"), "neither"),
        (Edit(key="node", json="{"), "not valid JSON"),
        (Edit(key="hooks.3.url", text="u"), "past the end"),
        (Edit(key="workers.rook.command", text='["a", "b"'), "write a list like"),
        (Edit(key="node.concurrency", text="0"), "from 1 to 64"),
    ],
)
def test_a_bad_edit_is_refused_even_behind_a_variable(path, edit, words):
    with pytest.raises(InvalidSettings, match=words):
        edited(Settings, path, {"COVEY_NODE__CONCURRENCY": "3"}, [edit])


def test_notices_tell_of_edits_without_effect(path):
    edits = [Edit(key="node.name", text="b"), Edit(key="node.grace_s", unset=True)]
    draft = edited(Settings, path, {"COVEY_NODE__NAME": "c"}, edits)
    assert draft.settings.node.name == "c"
    unset, overridden = draft.notices
    assert unset.startswith("node.grace_s was not set")
    assert overridden.startswith("COVEY_NODE__NAME")


def test_a_misspelt_key_can_be_unset(path):
    path.write_text(TEXT + "nam = 1\n")
    saved(path, Edit(key="node.nam", unset=True))
    assert path.read_text() == TEXT


def test_a_change_made_meanwhile_is_not_overwritten(path):
    draft = edited(Settings, path, {}, [Edit(key="node.name", text="b")])
    path.write_text("# newer")
    with pytest.raises(InvalidSettings, match="changed during the edit"):
        draft.save()
    assert path.read_text() == "# newer"


def test_a_new_key_does_not_part_the_next_heading_from_its_comment(path):
    saved(path, Edit(key="workers.rook.persistent", text="no"))
    assert path.read_text() == TEXT.replace("# why\n", "# why\npersistent = false\n")
