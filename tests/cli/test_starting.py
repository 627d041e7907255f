from covey_node.cli import settings_access
from tests.cli.shell import Shell


def test_an_edit_that_races_a_nodes_start_takes_effect(cluster, monkeypatch):
    node = cluster.node()
    node.kill()
    edit_file = settings_access._edit_file

    def edit_after_the_node_has_read_it(edits):
        node.start()
        return edit_file(edits)

    monkeypatch.setattr(settings_access, "_edit_file", edit_after_the_node_has_read_it)
    Shell(node.home)("config", "set", "tasks.keep_days", "7")
    with node.blocking() as covey:
        assert covey.settings()["tasks"]["keep_days"] == 7


def test_a_detached_node_serves_when_the_command_returns_and_has_gone_when_stop_does(tmp_path):
    shell = Shell(tmp_path / "home")
    with shell.start("serve", "--detach", "--api=127.0.0.1:0", "--mesh=off", "--http=off") as command:
        try:
            assert b" stop" in command.communicate()[0] and command.returncode == 0
            assert (shell.home / "owner.credential").exists()
            assert Shell(shell.home, COVEY_CREDENTIAL="a turn's").refusal("stop") == "permission_denied"
        finally:
            stopped = shell.json("stop")
    assert (stopped, shell.json("stop")) == ({"stopped": True}, {"stopped": False})
    assert "Stopping" in (shell.home / "node.log").read_text()


def test_a_detached_node_that_cannot_start_says_why(tmp_path):
    with Shell(tmp_path).start("serve", "--detach", "--api=nowhere:at-all") as command:
        assert b"listen.api" in command.communicate()[1] and command.returncode == 1
