PLAN = """
defaults: {worker: sh@a}
tasks:
  fine: {prompt: echo fine}
  flaky: {prompt: 'test -e "$COVEY_SESSION_DIR/seen" || { touch "$COVEY_SESSION_DIR/seen"; exit 3; }; echo mended'}
  later: {prompt: echo later, after: flaky}
"""


def test_a_plan_is_one_table_with_the_next_command(a, tmp_path):
    (file := tmp_path / "night.yaml").write_text(PLAN)
    a("plan", "send", file)
    head, fine, flaky, later, total = a("plan", "wait", "night", status=1).stdout.splitlines()
    assert head.split() == ["ID", "STATE", "ROUNDS", "COST", "NOTE"]
    assert fine.split()[:4] == ["fine", "completed", "1", "turn"]
    assert flaky.endswith("covey task retry flaky") and "it needs flaky" in later and "retry" not in later
    assert total.startswith("Plan night: 1 of 3 tasks completed, 2 failed") and total.endswith("1 needs you")
    assert "2 turns, 2 attempts" in a("plan", "retry", "night", "--wait").stdout
    assert a.json("plan", "show", "night")["counts"] == {"completed": 3}
    assert "3 of 3 tasks completed" in a("plan", "list", "--limit", 1).stdout
    assert a.refusal("plan", "cancel", "nigth") == "not_found"
