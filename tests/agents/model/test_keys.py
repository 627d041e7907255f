import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from covey_node.agents.model.keys import Keys
from covey_node.agents.model.settings import ModelSettings
from covey_node.keys.secrets import NoKey, Scrubber
from covey_node.workspaces.sandbox import bubblewrap_fault
from tests.agents.model.rig import ENV_KEY, FILE_KEY, agent
from tests.scripted_model import Error, Reply


async def test_each_server_gets_its_own_key_and_no_other(rig):
    for model in ("main", "claude", "third"):
        await rig.run("Done.", model=model)
    main, claude, third = (request.headers for request in rig.requests)
    assert (main["authorization"], claude["authorization"]) == (f"Bearer {ENV_KEY}", f"Bearer {FILE_KEY}")
    assert third["authorization"] == "Bearer none"


async def test_a_key_reaches_no_command_result_report_reason_log_or_store(rig, node):
    commands = ["env | tr a-z A-Z", "cat key.txt", f"echo {ENV_KEY} | tr a-z A-Z"]
    calls = [*(("run_command", {"command": each}) for each in commands), ("read_file", {"path": "key.txt"})]
    task = await rig.run(Reply(f"It is {ENV_KEY}.", calls), Error(401, f"Incorrect key: {ENV_KEY}"))

    env, cat, echo, read = rig.results
    assert "COVEY_TASK_ID" in env and ENV_KEY.upper() not in env + echo
    assert "[key removed]" in cat and "hidden" in read
    assert task.report == "It is [key removed]." and task.reason.endswith("Incorrect key: [key removed]")
    assert "Incorrect key: [key removed]" in node.log()
    stored = b"".join(file.read_bytes() for file in node.home.glob("covey.db*"))
    for key in (ENV_KEY, FILE_KEY):
        assert key not in rig.requests[-1].text + node.log() and key.encode() not in stored


@pytest.mark.system
@pytest.mark.skipif(bool(bubblewrap_fault()), reason="needs bubblewrap")
async def test_the_sandbox_holds_every_tool_and_hides_the_key_file_from_any_worker(rig, node, workspace):
    boxed = {"sandbox": "strict", "workspace": str(workspace), "hidden": []}
    outside = workspace.parent / "outside.txt"
    commands = [
        "wc -c < key.txt",
        f"cat {node.home}/covey.db",
        f"echo x > {outside}",
        "cat /proc/*/environ | tr a-z A-Z",
    ]
    calls = [("write_file", {"path": rig.mark, "content": "in"}), *(("run_command", {"command": c}) for c in commands)]
    async with rig.settings({"workers.boxed": agent(**boxed), "workers.sh": {"command": ["sh"], **boxed}}):
        await rig.run(Reply(calls=calls), "Done.", worker="boxed")
        shell = await rig.client.run("sh", "cat key.txt")
    _, key, store, _, environments = rig.results
    assert (workspace / rig.mark).read_text() == "in" and not outside.exists()
    assert "Permission denied" in key and "No such file" in store and "Permission denied" in shell.reason
    assert "COVEY_TASK_ID" in environments and ENV_KEY.upper() not in environments


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.sampled_from([ENV_KEY, FILE_KEY, "sk-from", " ", "s"]), max_size=6), st.integers(1, 40))
def test_a_stream_is_cleaned_alike_however_it_is_cut(words, step):
    text, scrubber = "".join(words), Scrubber([ENV_KEY, FILE_KEY])
    streamed = "".join(scrubber.feed(text[at : at + step]) for at in range(0, len(text), step)) + scrubber.flush()
    assert streamed == text.replace(ENV_KEY, "[key removed]").replace(FILE_KEY, "[key removed]")


@pytest.mark.parametrize("content", [b"", b"KEY=sk-123", b'"sk-123"', b"sk-123\nsk-456", "sk-123".encode("utf-16")])
def test_a_key_file_with_more_or_less_than_a_key_is_named_and_not_quoted(tmp_path, content):
    (tmp_path / "key").write_bytes(content)
    with pytest.raises(NoKey, match="the key file key") as refusal:
        Keys(dict, tmp_path.joinpath).read(ModelSettings(api_key_file="key"))
    assert "sk-" not in str(refusal.value)
