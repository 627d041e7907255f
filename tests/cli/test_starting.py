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
