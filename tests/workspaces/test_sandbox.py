"""A confined command reads and writes only what its confinement allows."""

import functools
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from covey_node.workspaces import sandbox
from covey_node.workspaces.processes import process_tree
from covey_node.workspaces.sandbox import Confinement, bubblewrap_fault

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("bubblewrap")]


@pytest.fixture(params=["/tmp", "/var/tmp"])
def root(request):
    """A folder that the private /tmp covers, and one that it does not."""
    with tempfile.TemporaryDirectory(dir=request.param) as name:
        root = Path(name)
        for file in ("srv/deep/home/key", "srv/deep/home/mine/note", "srv/token", "docs/page"):
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            (root / file).write_text("text")
        yield root


async def run(confinement, *argv):
    async with process_tree(argv, cwd=Path("/"), env={}, confinement=confinement) as process:
        output = await process.stdout.read()
        assert await process.wait() == 0, await process.stderr.read()
    return output.decode().strip()


async def access(confinement, *files):
    script = 'for f; do grep -q text "$f" && printf r; (echo >>"$f") && printf w; printf ". "; done'
    return [word[:-1] for word in (await run(confinement, "sh", "-c", script, "sh", *map(str, files))).split()]


async def test_only_the_turns_own_part_of_the_home_is_there(root):
    home = root / "srv/deep/home"
    confinement = Confinement((home / "mine",), (root / "docs",), (home, home / "key", root / "missing"))
    files = home / "mine/note", root / "docs/page", home / "key", home / "new"
    assert await access(confinement, *files) == ["rw", "r", "", ""]
    assert await run(confinement, "ls", str(home)) == "mine"
    assert (home / "mine/note").read_text() == "text\n"


async def test_hidden_paths_below_a_writable_one_stay_hidden(root):
    srv, home = root / "srv", root / "srv/deep/home"
    confinement = Confinement((srv, home / "mine"), hidden=(home, srv / "token"))
    files = srv / "new", srv / "deep/new", home / "key", srv / "token", home / "mine/note"
    assert await access(confinement, *files) == ["w", "w", "", "", "rw"]
    assert await run(confinement, "sh", "-c", f"mv {srv}/deep {srv}/moved || echo refused") == "refused"
    assert (home / "key").exists()


async def test_a_path_both_hidden_and_writable_is_hidden(root):
    assert await access(Confinement((root / "docs",), hidden=(root / "docs",)), root / "docs/page") == [""]


async def test_paths_may_be_given_through_symlinks(root):
    (root / "hop").symlink_to("srv/deep/home")
    (root / "link").symlink_to(root / "hop")
    confinement = Confinement((root / "link/mine",), hidden=(root / "link",))
    files = root / "link/mine/note", root / "link/key", root / "srv/deep/home/key"
    assert await access(confinement, *files) == ["rw", "", ""]


async def test_the_rest_is_not_there_and_tmp_is_private(root):
    scratch = Path(f"/tmp/{root.name}-scratch")
    assert await access(Confinement(()), root / "docs/page", root / "new", Path.home() / "new", scratch) == [
        "",
        "",
        "",
        "w",
    ]
    assert not scratch.exists()


async def test_a_socket_takes_calls_only_if_it_is_named_itself(root):
    path = root / "docs/socket"
    code = f"import socket; print(socket.socket(socket.AF_UNIX).connect_ex({str(path)!r}) == 0)"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
        server.listen()
        for around in (Confinement(()), Confinement((), (root,)), Confinement((root,))):
            assert await run(around, sys.executable, "-c", code) == "False"
        assert await run(Confinement((), (root, path)), sys.executable, "-c", code) == "True"


async def test_the_machines_network_is_shared_only_on_request():
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; print(socket.socket().connect_ex({server.getsockname()}))"
        assert await run(Confinement(()), sys.executable, "-c", code) != "0"
        assert await run(Confinement((), network=None), sys.executable, "-c", code) == "0"


async def test_a_command_that_must_not_be_root_can_make_a_sandbox_of_its_own(root):
    inner = f"bwrap --bind / / touch {root}/docs/new && id -u"
    assert await run(Confinement((root / "docs",), not_root=True), "sh", "-c", inner) not in ("", "0")
    assert (root / "docs/new").stat().st_uid == (root / "docs").stat().st_uid


async def test_a_replaced_file_shows_its_copy_and_cannot_be_carried_off(root):
    page, copy = root / "docs/page", root / "copy"
    copy.write_text("cleaned")
    script = f"mv {root}/docs {root}/moved; echo more >> {page}; cat {page}"
    assert await run(Confinement((root,), replaced={page: copy}), "sh", "-c", script) == "cleaned"
    assert await access(Confinement((root,), hidden=(page,), replaced={page: copy}), page) == [""]


async def test_there_are_no_capabilities_and_nothing_of_the_nodes_environment(monkeypatch):
    monkeypatch.setenv("NODE_SECRET", "s3cret")
    assert await run(Confinement(()), "grep", "CapEff", "/proc/self/status") == "CapEff:\t" + "0" * 16
    assert await run(Confinement(()), "sh", "-c", "echo /proc/[0-9]*") == "/proc/1 /proc/2"
    assert "s3cret" not in await run(Confinement(()), "sh", "-c", "cat /proc/[0-9]*/environ; :")


async def test_covey_can_be_imported_when_python_lies_in_a_hidden_folder():
    around = {Path(prefix).parent for prefix in (sys.prefix, sys.base_prefix)} - {Path("/"), Path("/usr")}
    code = "import covey, covey_node, psutil; print('imported')"
    assert await run(Confinement((), hidden=tuple(around)), sys.executable, "-c", code) == "imported"


async def test_a_missing_writable_path_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="cache"):
        await run(Confinement((tmp_path / "cache",)), "true")


async def test_a_program_out_of_sight_is_named(root):
    (root / "docs/page").chmod(0o755)
    with pytest.raises(FileNotFoundError, match=r"sandbox hides.*page"):
        await run(Confinement((), hidden=(root,)), str(root / "docs/page"))


def test_the_probe_says_why_there_is_no_sandbox(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sandbox, "tried_bubblewrap", tried := functools.cache(sandbox.tried_bubblewrap.__wrapped__))
    assert "not installed" in bubblewrap_fault()
    tried.cache_clear()
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: fork: Resource temporarily unavailable' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    assert bubblewrap_fault() is None, "a shortage must not let workers run without a sandbox"
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1")
    assert "no namespaces" in bubblewrap_fault()


async def test_a_sandbox_that_fails_to_start_ends_with_its_reason(tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    async with process_tree(["true"], cwd=Path("/"), env={}, confinement=Confinement(())) as process:
        assert await process.wait() == 1
        assert b"no namespaces" in await process.stderr.read()
