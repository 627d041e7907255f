import pytest

from covey.errors import InvalidSettings
from covey_node.settings.loading import MAX_FILE_BYTES, load
from covey_node.settings.section import NAME_RULE
from tests.settings.model import Settings


@pytest.fixture
def loaded(tmp_path):
    def run(content="", **environ):
        path = tmp_path / "covey.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load(Settings, path, environ)

    return run


def test_a_missing_file_means_defaults(tmp_path):
    assert load(Settings, tmp_path / "none.toml", {}) == Settings()


def test_a_file_saved_on_windows_loads(loaded):
    node = loaded('\ufeff[node]\r\nname = "a"\r\ngrace_s = 2\r\nhidden = ["x"]\r\n').node
    assert (node.name, node.grace_s, node.hidden) == ("a", 2.0, ("x",))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("[nodes]", "nodes: unknown section; did you mean node?"),
        ("[node]\nconcurency = 1", "did you mean node.concurrency?"),
        ("[node]\npersistent = true", "did you mean workers.NAME.persistent?"),
        ("concurrency = 1", "did you mean node.concurrency?"),
        ("[node]\nconcurrency = 0", "node.concurrency: must be a whole number from 1 to 64, not 0"),
        ("[node]\nconcurrency = true", "from 1 to 64, not true"),
        ("[node]\ngrace_s = true", "a number (above 0), not true"),
        ("[node]\ngrace_s = inf", "not inf"),
        ("[node]\ngrace_s = 2024-01-01", "not 2024-01-01"),
        ("[node]\nname = 2024-01-01", "put it in quotes"),
        ('[node]\nname = "a b"', NAME_RULE),
        ('[workers."a b"]', f'workers."a b": "a b" must be a name ({NAME_RULE})'),
        ('[workers.a]\nrunner = "pyton"', 'the nearest is "python"'),
        ("[workers.a]\ncommand = [1]", "workers.a.command: must be text or a list of text"),
        ('[workers.a]\nrunner = "python"\ncommand = "x"', "workers.a: a python worker takes no command"),
        ('[workers]\nrole = "x"', "[workers.NAME]"),
        ("[[hooks]]", "hooks.0.url: is missing"),
        ('[hooks]\nurl = "x"', "[[hooks]]"),
        ("[node]\nname = \u201ca\u201d", "curly quotes"),
        ("[node]\nname = a", "line 2: not valid TOML (invalid value); text needs quotes"),
        ("```toml\n[node]\n```", "Markdown fence"),
        ('[node]\nconcurrency = "4"', "without quotes"),
        ("[node]\n[node]", "line 2: this key or section is given twice"),
        ("[node]\nhidden = [", "line 2"),
        ("[node]".encode("utf-16"), "not UTF-8"),
        ("[node]".encode("utf-16-le"), "not UTF-8"),
        (b"\n# caf\xe9", "line 2: is not UTF-8"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * (MAX_FILE_BYTES + 1), "8 MiB", id="large"),
    ],
)
def test_a_fault_in_the_file_is_one_plain_line(loaded, content, words):
    with pytest.raises(InvalidSettings) as caught:
        loaded(content)
    [line] = caught.value.message.splitlines()
    assert "covey.toml: " in line
    assert words in line


def test_all_faults_are_listed_with_their_sources(loaded):
    with pytest.raises(InvalidSettings) as caught:
        loaded("[nod]", COVEY_NODE__NAM="a", COVEY_NODE__CONCURRENCY="many", COVEY_NODE__HIDDEN="a,b")
    lines = {line.split(": ")[0].rpartition("/")[2]: line for line in caught.value.message.splitlines()}
    assert lines.keys() == {"covey.toml", "COVEY_NODE__NAM", "COVEY_NODE__CONCURRENCY", "COVEY_NODE__HIDDEN"}
    assert lines["COVEY_NODE__NAM"].endswith("did you mean node.name?")


def test_variables_win_over_the_file_key_by_key(loaded):
    settings = loaded(
        '[workers.My-Rook]\nrole = "old"\npersistent = false\nenv = {A = "1"}',
        COVEY_NODE__NAME="123",
        COVEY_WORKERS__MY_ROOK__ROLE="new",
        COVEY_WORKERS__MY_ROOK__ENV__My__Var="2",
        COVEY_WORKERS__WREN__COMMAND='["sh"]',
        COVEY_HOOKS__0__URL="u",
        COVEY_HOME="/x",
        COVEY_PORT_7400_TCP="tcp://x",
    )
    rook = settings.workers["My-Rook"]
    assert (rook.role, rook.persistent, rook.env) == ("new", False, {"A": "1", "My__Var": "2"})
    assert (settings.node.name, settings.workers["wren"].command, settings.hooks[0].url) == (
        "123",
        ["sh"],
        "u",
    )


def test_a_variable_for_a_misspelt_section_is_refused(loaded):
    with pytest.raises(InvalidSettings, match=r"COVEY_NOD__NAME: nod: unknown section; did you mean node\?"):
        loaded("", COVEY_NOD__NAME="a")


def test_a_variable_may_hold_a_table_in_toml_and_another_one_of_its_keys(loaded):
    settings = loaded("", COVEY_WORKERS__SH__ROLE="new", COVEY_WORKERS__SH="{command = ['sh'], role = 'old'}")
    assert (settings.workers["sh"].command, settings.workers["sh"].role) == (["sh"], "new")


def test_a_variable_that_fits_two_tables_is_refused(loaded):
    with pytest.raises(InvalidSettings, match="could mean a-b or a_b"):
        loaded("[workers.a-b]\n[workers.a_b]", COVEY_WORKERS__A_B__ROLE="x")
