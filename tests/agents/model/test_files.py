import os

import pytest

from covey_node.agents.model import files
from covey_node.agents.model.files import Refusal, Workspace
from covey_node.trees.removing import remove
from tests.trees import mess

ACTIONS = {
    "read": lambda space, path: space.read(path, 1, 100),
    "write": lambda space, path: space.write(path, "changed"),
    "edit": lambda space, path: space.edit(path, "secret", "changed", False),
    "search": lambda space, path: space.search(path, "secret", "*"),
}
each_action = pytest.mark.parametrize("act", ACTIONS.values(), ids=ACTIONS)


@pytest.fixture
def root(tmp_path):
    for folder in ("root/sub", "root/home", "root-beside"):
        (tmp_path / folder).mkdir(parents=True)
    for file in ("root/home/file", "root-beside/file"):
        (tmp_path / file).write_text("secret")
    return tmp_path / "root"


@pytest.fixture
def space(root):
    return Workspace(str(root), [str(root / "home"), str(root.parent)])


@each_action
def test_no_path_leads_out_of_the_workspace_or_into_what_is_hidden(space, root, act):
    beside = root.parent / "root-beside"
    for name, target in {"file": beside / "file", "folder": beside, "dangling": beside / "new", "in": "home"}.items():
        (root / name).symlink_to(target)
    for path in ("../root-beside/file", str(beside / "file"), "file", "folder/file", "folder/a/b", "dangling"):
        with pytest.raises(Refusal, match="outside the workspace"):
            act(space, path)
    for path in ("home/file", "in/file", "sub/../home/new"):
        with pytest.raises(Refusal, match="hidden"):
            act(space, path)
    assert os.listdir(beside) == ["file"] and (beside / "file").read_text() == "secret"
    assert space.search(".", "secret", "*").startswith("[nothing found]")


@each_action
@pytest.mark.parametrize("swapped", ["sub", "sub/file"])
def test_a_link_swapped_in_after_the_check_leads_nowhere(space, root, monkeypatch, act, swapped):
    (root / "sub/file").write_text("harmless")
    resolved = str(root / "sub/file")
    (root / swapped).rename(root / "away")
    (root / swapped).symlink_to(root.parent / swapped.replace("sub", "root-beside"))
    # What the check saw a moment before the swap.
    monkeypatch.setattr(os.path, "realpath", lambda _: resolved)
    try:
        said = act(space, "sub/file")
    except (Refusal, OSError) as error:
        said = str(error)
    monkeypatch.undo()
    assert "secret" not in said and (root.parent / "root-beside/file").read_text() == "secret"


def test_a_fifo_is_refused_and_never_waited_for(space, root):
    os.mkfifo(root / "pipe")
    for name in ("read", "write", "edit"):
        with pytest.raises(OSError, match="not a plain file"):
            ACTIONS[name](space, "pipe")
    assert "1 not searched" in space.search(".", "x", "*")


def test_a_link_within_the_workspace_works_and_a_hard_link_is_not_written_through(space, root):
    (root / "link").symlink_to("sub/new/file")
    space.write("link", "through")
    assert (root / "link").is_symlink() and space.read(str(root / "sub/new/file"), 1, 9) == "through"
    os.link(root.parent / "root-beside/file", root / "hard")
    space.write("hard", "changed")
    assert (root.parent / "root-beside/file").read_text() == "secret"


def test_an_edit_keeps_the_files_mark_line_ends_odd_bytes_and_mode(space, root):
    (file := root / "a").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\ncaf\xe9\r\n")
    file.chmod(0o751)
    assert space.read("a", 1, 9) == "one\ntwo\ncaf\ufffd\n"
    space.edit("a", "one\ntwo", "1\n2\n3", False)
    assert file.read_bytes() == b"\xef\xbb\xbf1\r\n2\r\n3\r\ncaf\xe9\r\n" and file.stat().st_mode & 0o777 == 0o751


def test_an_edit_that_is_not_sure_of_its_place_changes_nothing(space, root):
    space.write("a", "x x")
    for old, cause in (("x", "2 times"), ("y", "not in the file")):
        with pytest.raises(Refusal, match=cause):
            space.edit("a", old, "z", False)
    assert (root / "a").read_text() == "x x"
    space.edit("a", "x", "z", True)
    assert (root / "a").read_text() == "z z"


def test_pages_are_bounded_and_join_up_to_the_whole_file(space):
    space.write("a", whole := "".join(f"line {number}\n" for number in range(9000)))
    pages, following = [], "1"
    while following:
        page, _, note = space.read("a", int(following), 10**6).partition("\n[")
        pages.append(page)
        following = note.partition("=")[2].rstrip("]")
    assert "".join(pages) == whole and max(map(len, pages)) <= files.PAGE_CHARS
    assert space.search(".", "line", "*").endswith("narrow the search]\n")


def test_folders_are_listed_and_searched_by_glob(space):
    for path in ("sub/a.py", "sub/b.txt", "top.py", ".git/c.py"):
        space.write(path, "word")
    assert space.read("sub", 1, 9) == "a.py\nb.txt\n"
    for glob in ("*.py", "**/*.py"):
        assert space.search(".", "", glob) == "top.py\nsub/a.py\n"
    assert space.search("sub/b.txt", "w.rd", "*") == "sub/b.txt:1: word\n"


def test_a_binary_or_huge_file_is_refused_by_name(space, root):
    (root / "binary").write_bytes(b"a\0b")
    with (root / "huge").open("wb") as huge:
        huge.truncate(files.MAX_FILE_BYTES + 1)
    for path, cause in (("binary", "binary"), ("huge", "max_file_bytes")):
        with pytest.raises(Refusal, match=cause):
            space.read(path, 1, 1)


def test_paths_are_given_and_shown_from_the_folder_that_the_task_starts_in(root):
    space = Workspace(str(root), [], str(root / "sub"))
    space.write("own.txt", "word")
    space.write("../shared.txt", "word")
    assert (root / "sub/own.txt").exists()
    assert space.search("..", "word", "*.txt") == "../shared.txt:1: word\nown.txt:1: word\n"
    with pytest.raises(Refusal, match="outside the workspace"):
        space.read("../../root-beside/file", 1, 100)


def test_a_search_goes_through_whatever_a_command_has_left(space, root):
    mess.make(root / "mess")
    try:
        assert f"mess/{'deep/' * mess.DEPTH}bottom.txt:1: needle" in space.search(".", "needle", "*")
        with pytest.raises(OSError, match="symbolic links"):
            space.read("mess/chain/0", 1, 1)
    finally:
        remove(root / "mess")
