"""Runs where COVEY_TEST_MODEL_URL names an OpenAI-compatible server with a context of at most 100,000 tokens."""

import os

import pytest

from tests.agents.model.rig import agent

URL = os.environ.get("COVEY_TEST_MODEL_URL")
pytestmark = [pytest.mark.system, pytest.mark.skipif(not URL, reason="COVEY_TEST_MODEL_URL is not set")]


@pytest.mark.timeout(600)
async def test_a_real_model_completes_a_turn_and_its_overflow_is_understood(cluster):
    model = {"base_url": URL, "model": os.environ.get("COVEY_TEST_MODEL", "smol"), "temperature": 0}
    node = cluster.node(models={"real": model}, workers={"talker": agent(tools=[])})
    async with node.client() as client:
        task = await client.run("talker", "What is the capital of France?")
        assert task.state == "completed" and "Paris" in task.report
        assert task.usage.model_calls in (1, 2) and task.usage.input_tokens > task.usage.output_tokens > 0
        assert (await client.run("talker", "word " * 120_000)).reason_code == "context_limit"
