"""The programs on PATH bring their installations into a sandbox, and not the homes and projects around them."""

import os
import subprocess
import sys

import pytest

from covey_node.workspaces import offers, redaction, system
from covey_node.workspaces.sandbox import Confinement, View
from covey_node.workspaces.toolchains import environment, installations, mirrors

SITE = "lib/python3.12/site-packages"
# For each: what is on PATH; the files that must be seen; and those that must not. `a>b` is a link, `a=b` has a text.
LAYOUTS = {
    "home": (". bin", "tool* bin/mine*", "notes lib/libx.so bin/.env bin/.git/config"),
    "project": ("p/bin p", "p/bin/run* p/manage*", "p/.env p/lib/libx.so p/libexec/x p/src/a.py"),
    "unversioned project": ("p/bin", "p/bin/run*", "p/lib/a.rb p/share/notes p/secrets"),
    "virtualenv": (
        "p/.venv/bin",
        f"p/.venv/bin/x* p/.venv/pyvenv.cfg=home=~/py/bin py/lib/python3.12/os.py"
        f" p/.venv/{SITE}/e.pth=~/q q/e/__init__.py",
        "p/.env q/.env q/tests/__init__.py q/data/dump q/e/.env q/e/settings/.env.prod"
        " p/.venv/bin/postactivate=TOKEN=x",
    ),
    "virtualenv in a project's top": ("p/bin", f"p/bin/x* p/pyvenv.cfg p/{SITE}/a.py", "p/.git/config p/a.py"),
    "node_modules": ("p/node_modules/.bin", "p/node_modules/b/i.js p/node_modules/.bin/x*", "p/.env"),
    "npm's global folder": ("n/bin", "n/lib/node_modules/a/cli* n/bin/a>../lib/node_modules/a/cli", "n/etc/npmrc"),
    "links": (
        ".local/bin",
        ".local/share/pipx/venvs/a/pyvenv.cfg .local/share/pipx/venvs/a/bin/a*"
        " .local/bin/a>~/.local/share/pipx/venvs/a/bin/a"
        f" p/run* .local/bin/run>~/p/run .local/bin/b*=#!~/v/bin/python v/bin/python* v/pyvenv.cfg .local/{SITE}/u.py",
        "p/.env .local/share/app/db .local/state/history",
    ),
    "nvm": (".nvm/versions/node/v2/bin", ".nvm/versions/node/v2/bin/node* .nvm/nvm.sh .nvm/alias/default .nvmrc", ""),
    "volta": (".volta/bin", ".volta/bin/volta-shim* .volta/tools/image/node/22/bin/node", ""),
    "shims elsewhere": ("m/shims", "m/shims/ruby* m/installs/ruby/3/bin/ruby .tool-versions", ""),
    "rustup": (".cargo/bin", ".cargo/bin/cargo* .rustup/toolchains/stable/bin/rustc", ".cargo/credentials.toml"),
    "conda": (
        "c/condabin",
        "c/condabin/conda* c/conda-meta/history c/envs/e/bin/python c/etc/conda/activate.d/env_vars.sh=DEBUG=1",
        '.conda/tokens c/envs/e/conda-meta/state={"env_vars":{"API_KEY":"x"}}',
    ),
    "homebrew": ("b/bin", "b/bin/x* b/Cellar/x/1/lib/x.so b/opt/x>../Cellar/x/1", "b/var/postgres/db b/etc/my.cnf"),
    "go": ("sdk/go/bin go/bin", "sdk/go/bin/go* sdk/go/pkg/tool/compile sdk/go/src/fmt go/bin/gopls*", "go/src/p/.env"),
    "a build": ("t/bin", "t/bin/t* t/lib/libt.so.1 t/share/t/data", "t/etc/password t/data/db"),
}


@pytest.fixture
def home(tmp_path, monkeypatch):
    def forget():
        offers._kept.clear()
        for cached in (offers.homes, offers._common_folders, environment.located, environment.places):
            cached.cache_clear()

    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path), "PATH": "/usr/bin"})
    forget()
    yield tmp_path
    forget()


def make(home, entries):
    paths = []
    for entry in entries.replace("~", str(home)).split():
        name, _, text = entry.partition("=")
        name, _, target = name.partition(">")
        paths.append(path := home / name.rstrip("*"))
        path.parent.mkdir(parents=True, exist_ok=True)
        if target:
            path.symlink_to(target)
        else:
            path.write_text(text)
            path.chmod(0o755 if name.endswith("*") else 0o644)
    return paths


def view(home, path, distrusted=(), **named):
    env = {"PATH": ":".join(str(home / folder) for folder in path.split())}
    return View(Confinement((), offers=(installations.of_programs(env, (), distrusted),), **named))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_installation_is_shown_and_nothing_around_it(home, layout):
    path, needed, private = LAYOUTS[layout]
    needed, private = make(home, needed), make(home, f"{private} diary")
    seen = view(home, path)
    assert [path for path in (*needed, *private) if seen.reaches(path)] == needed


def test_a_tool_that_is_installed_later_is_found(home):
    make(home, ".local/bin/first*")
    assert installations.of_programs({}, (), ()) is installations.of_programs({}, (), ())
    view(home, ".local/bin later/bin")
    for entries in ("v/pyvenv.cfg v/bin/a* .local/bin/a>~/v/bin/a", "later/bin/b*", ".pyenv/versions/3/bin/python"):
        made = make(home, entries)
        assert all(map(view(home, ".local/bin later/bin").reaches, made))


def test_what_a_worker_plants_on_path_opens_nothing(home):
    private = make(home, "p/deploy* p/code/__init__.py p/v/pyvenv.cfg p/v/bin/python* p/bin/run*")
    make(home, f"w/v/pyvenv.cfg=home=~/p/bin w/v/bin/a>~/p/deploy w/v/{SITE}/a.pth=~/p w/bin>~/p/bin")
    make(home, "w/tools/bin/b*=#!~/p/v/bin/python")
    path = "w/v/bin w/bin w/tools/bin"
    assert all(map(view(home, path).shows, private))
    assert not any(map(view(home, path, (str(home / "w"),)).shows, private))


def test_an_installation_in_a_hidden_folder_stays_hidden(home):
    (program,) = make(home, ".claude/bin/tool*")
    assert not view(home, ".claude/bin", hidden=(home / ".claude",)).shows(program)


def test_local_mirrors_are_shown_with_the_files_that_their_pages_name(home):
    needed = make(home, "m/files/a.whl wheels/b.whl more/c.whl go/list m/simple/a/index.html")
    needed[-1].write_text('<a href="../../files/a.whl#sha256=0">a</a>')
    private = make(home, "m/upload.key logs/pip.log")
    text = f"[global]\nindex-url = file://{home}/m/simple\nfind-links =\n  ~/wheels\n  ~/\nlog = {home}/logs\n"
    env = {"PIP_FIND_LINKS": f"{home}/more", "GOPROXY": f"file://{home}/go,direct"}
    seen = View(Confinement((), offers=(mirrors.of(env, mirrors.named_in(text), ()),)))
    assert [path for path in (*needed, *private) if seen.shows(path)] == needed


def test_a_mirror_that_a_worker_can_write_opens_nothing(home):
    private = make(home, "p/a.whl q/b.whl")
    make(home, 'w/linked>~/q wheels/a/index.html=href="../../p/a.whl"')
    env, written = {"PIP_FIND_LINKS": f"{home}/wheels {home}/w/linked"}, (f"{home}/w", f"{home}/wheels")
    for distrusted in ((), written):
        seen = View(Confinement((), offers=(mirrors.of(env, (), distrusted),)))
        assert list(map(seen.shows, private)) == [not distrusted] * 2


def test_mavens_settings_keep_their_mirror_and_lose_their_logins():
    text = "<url>https://me:pw@m.test/</url><!-- pw --><server><id>m</id><password>pw</password></server>"
    assert redaction.xml(text) == "<url>https://m.test/</url><server><id>m</id></server>"


def test_of_coveys_own_checkout_only_the_packages_are_shown(request):
    seen = View(Confinement(()))
    assert seen.shows(system.__file__) and not seen.shows(request.config.rootpath / "pyproject.toml")


@pytest.mark.system
def test_data_that_is_mounted_below_a_system_folder_is_kept_back():
    ask = "from covey_node.workspaces.sandbox import *; print(*map(View(Confinement(())).shows, sys.argv[1:]))"
    script = 'mount -t tmpfs data /usr/games && touch /usr/games/db && exec "$@" /usr/games/db /usr/bin/env'
    argv = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", sys.executable, "-c", ask]
    assert subprocess.check_output(argv, text=True) == "False True\n"
