"""`covey order` and `covey audit`, as a user types them."""

import tarfile

from covey.v1.order_pb2 import Run
from covey.v1.task_pb2 import Usage
from covey_node.cli.text import render
from covey_node.cli.views.order import progress_line
from tests.cli.shell import Shell
from tests.cluster import ROOT
from tests.orders.kit import order

EXAMPLE = ROOT / "examples/Task.md"


def test_new_and_check_need_no_node(tmp_path):
    shell, file = Shell(tmp_path / "no-home"), tmp_path / "Task.md"
    assert "$ uname -srm > outputs/inventory.txt" in shell("order", "check", EXAMPLE).stdout
    assert shell.json("order", "check", EXAMPLE)["title"] == "Machine inventory"
    file.write_text(shell("order", "new").stdout)
    assert "line 10: Goal is empty" in shell("order", "check", file, status=1).stderr


def test_the_example_runs_and_is_fetched_from_another_node(mesh, tmp_path):
    a, b = (Shell(node.home) for node in mesh)
    order_id = a.json("order", "add", EXAMPLE, "--worker", "sh", "--commands-only")["id"]
    assert "Describe the system" in b("order", "show", order_id).stdout
    assert [each["id"] for each in b.json("order", "list", "--title", "inventory")] == [order_id]
    ended = b.json("order", "start", order_id, "--wait")
    assert (ended["status"], ended["started_by"]) == ("done", "owner@b")
    assert ended["id"] in b("order", "runs", "--starter", "owner@b", "--status", "done").stdout
    assert "$ tar -czf outputs/inventory.tar.gz" in b("order", "log", ended["id"], "--step", 3).stdout
    assert "had ended: done" in b("order", "stop", ended["id"]).stdout
    b("order", "download", ended["id"], "--to", tmp_path)
    with tarfile.open(tmp_path / "outputs/inventory.tar.gz") as packed:
        assert packed.extractfile("outputs/inventory.txt").read() == (tmp_path / "outputs/inventory.txt").read_bytes()
    assert "== Final Verification" in (tmp_path / "run.log").read_text()
    a("order", "delete", order_id)
    assert [each["action"] for each in a.json("audit", "--subject", order_id)] == ["order.deleted", "order.added"]


def test_waiting_for_a_run_that_fails_exits_with_1(mesh, tmp_path):
    shell = Shell(mesh[0].home)
    (file := tmp_path / "Task.md").write_text(order(cycle=0, outputs=["never.txt"]))
    added = shell.json("order", "add", file, "--worker", "sh", "--label", "fleet=all")
    assert "outputs/never.txt is missing" in shell("order", "start", added[0]["id"], "--wait", status=1).stdout
    ended = shell.json("order", "start", added[0]["id"], "--label", "fleet=all", "--wait", status=1)
    assert [(each["node"], each["status"]) for each in ended] == [("a", "failed"), ("b", "failed")]


def test_the_progress_display_says_how_far_a_run_is_and_what_it_has_spent():
    usage = Usage(input_tokens=900, output_tokens=200, context_tokens=600, context_limit=4096, model_calls=2)
    run = Run(cycle=2, cycles=2, attempt=2, attempts=3, step=1, steps=1, step_name="Pack", phase="turn", usage=usage)
    assert render(progress_line(run)).split("  ") == [
        "━━━━────────",
        "cycle 2/2, attempt 2/3, step 1/1 Pack",
        "turn",
        "1,100 tokens, context 600 of 4,096, 2 model calls, 0 tool calls",
    ]
