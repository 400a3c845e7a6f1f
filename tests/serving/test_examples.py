"""The examples of serving and of training, on GPT-2."""

import json

import pytest

pytestmark = pytest.mark.slow

GPT2 = "openai-community/gpt2"


def test_continuous_batching_gives_each_request_its_text_alone():
    from examples.continuous_batching import BODIES, Server

    def texts(choices):
        return {(BODIES.index(each.body), each.index): each.tokens for each in choices}

    server = Server(GPT2, capacity=4)
    together = texts(server.serve(BODIES))
    assert together == texts(choice for body in BODIES for choice in server.serve([body]))
    assert together[0, 0] != together[0, 1]
    assert json.loads(server.tokenizer.decode(together[2, 0])).keys() == {"name", "retired"}
    assert len(together[4, 0]) == BODIES[4]["min_tokens"]


def test_grpo_starts_each_step_on_policy_and_its_reward_rises():
    from examples.grpo import train

    reports = list(train(GPT2, steps=4))
    assert max(report.ratio_error for report in reports) < 1e-4
    assert reports[-1].reward > reports[0].reward + 0.5
