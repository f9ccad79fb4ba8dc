"""Reuse for each kind of state that llama.cpp keeps, on each llama-server."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
from cluster import wait_for
from engine_rig import add, noise
from models import TOOL_TEMPLATE, WEATHER_TOOL, write_architecture

REWINDABLE = ["llama", "deepseek2"]
WITH_SNAPSHOTS = ["gemma3", "qwen35", "lfm2", "mamba"]
# A window's cells lie in another order after a restore, and are summed in that order.
WINDOW_ROUNDING = 0.02


class Reply(NamedTuple):
    cached: int
    logprobs: list


@pytest.fixture(scope="module")
def cluster(server, up_for_module, tmp_path_factory):
    cluster = up_for_module(llama_server=server)
    for name in REWINDABLE + WITH_SNAPSHOTS:
        add(cluster, name, write_architecture(tmp_path_factory.mktemp(name) / "m.gguf", name))
    return cluster


@pytest.fixture
def text(request):
    return noise(3000, request.node.name)


def ask(cluster, model, node, prompt, **fields):
    """The reply is forced, so that log-probabilities stay comparable after a close choice."""
    body = {"model": model, "prompt": prompt, "max_tokens": 8, "logprobs": 0}
    with cluster.post(
        "/v1/completions", body | {"logit_bias": {"97": 100}} | fields, node=node
    ) as r:
        reply = json.load(r)
    cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    return Reply(cached, reply["choices"][0]["logprobs"]["token_logprobs"])


def reuse_of(cluster, model, node, prompt, rounding=0):
    """How much of the prompt is cached. The reply must be that of a cold run."""
    warm = ask(cluster, model, node, prompt)
    cold = ask(cluster, model, node, prompt, cache_prompt=False)
    assert cold.cached == 0
    assert warm.logprobs == pytest.approx(cold.logprobs, abs=rounding, rel=0)
    return warm.cached


def chat(cluster, model, node, messages, **fields):
    body = {"model": model, "messages": messages, "temperature": 0, "max_tokens": 80} | fields
    with cluster.post("/v1/chat/completions", body, node=node) as response:
        reply = json.load(response)
    usage = reply["usage"]
    return reply["choices"][0]["message"], usage["prompt_tokens_details"]["cached_tokens"], usage


@pytest.mark.parametrize("model", REWINDABLE)
def test_attention_resumes_at_any_token_exactly(cluster, model, text):
    assert reuse_of(cluster, model, "w1", text[:1500]) == 0
    assert reuse_of(cluster, model, "w2", text[:1500]) == 1499
    assert reuse_of(cluster, model, "w2", text[:2100]) == 1500
    for new in (1, 10, 64, 600):
        assert reuse_of(cluster, model, "w2", text[:1000] + str(new % 7) * new) == 1000


@pytest.mark.parametrize("model", WITH_SNAPSHOTS)
def test_other_state_resumes_at_the_end_of_a_prompt_and_where_prompts_forked(cluster, model, text):
    rounding = WINDOW_ROUNDING if model == "gemma3" else 0
    assert reuse_of(cluster, model, "w1", text[:1500]) == 0
    assert reuse_of(cluster, model, "w2", text[:1500]) == 1472
    assert reuse_of(cluster, model, "w2", text[:2100], rounding) == 1472
    assert reuse_of(cluster, model, "w1", text[:1000] + "1" * 70, rounding) == 0
    assert reuse_of(cluster, model, "w2", text[:1000] + "2" * 300, rounding) == 960


def test_a_prefix_shorter_than_the_window_is_reused_and_one_past_it(cluster, tmp_path, text):
    wide = {"attention.sliding_window": 1024}
    add(cluster, "wide", write_architecture(tmp_path / "m.gguf", "gemma3", **wide))
    sizes = [100, 1000, 1030, 1100, 1200, 2500]
    cached = [reuse_of(cluster, "wide", "w1", text[:size], WINDOW_ROUNDING) for size in sizes]
    assert cached == [0, 64, 960, 1024, 1088, 1152]


@pytest.mark.parametrize("model", ["llama", "gemma3", "qwen35"])
def test_a_tool_conversation_changes_worker_each_turn(cluster, model, text):
    messages = [{"role": "system", "content": text[:500]}]
    call = {"name": "get_weather", "arguments": '{"city": "Oslo"}'}
    held = 0
    for turn in range(6):
        messages += [
            {"role": "user", "content": noise(40, turn)},
            {
                "role": "assistant",
                "tool_calls": [{"id": "1", "type": "function", "function": call}],
            },
            {"role": "tool", "tool_call_id": "1", "content": noise(30, -turn)},
        ]
        message, cached, usage = chat(
            cluster, model, f"w{turn % 2 + 1}", messages, tools=[WEATHER_TOOL]
        )
        assert cached == (held // 64 * 64 if model == "llama" else held)
        messages.append(message)
        held = usage["total_tokens"] - 1


@pytest.mark.parametrize("model", ["gemma3", "qwen35"])
def test_a_second_conversation_resumes_after_the_system_text(cluster, model, text):
    system = {"role": "system", "content": text[:1000]}
    chat(cluster, model, "w1", [system, {"role": "user", "content": "1" * 300}])
    assert chat(cluster, model, "w2", [system, {"role": "user", "content": "2" * 300}])[1] == 960


def test_a_snapshot_lies_before_what_the_template_drops_from_past_turns(cluster, tmp_path, text):
    opening = "<|im_start|>assistant\\n' -}}{%- endif"
    template = TOOL_TEMPLATE.replace(opening, opening.replace("\\n", "\\n" + "~" * 70))
    add(cluster, "drops", write_architecture(tmp_path / "m.gguf", "qwen35", template=template))
    question = {"role": "user", "content": text[:500]}
    answer, _, _ = chat(cluster, "drops", "w1", [question])
    assert chat(cluster, "drops", "w2", [question, answer, question])[1] == 512


@pytest.mark.parametrize("model", ["llama", "gemma3", "qwen35"])
def test_prompts_that_ran_together_are_stored_whole(cluster, model, text):
    prompts = [str(number) + text[: 300 * (number + 1)] for number in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda prompt: ask(cluster, model, "w1", prompt), prompts))
        warm = list(pool.map(lambda prompt: ask(cluster, model, "w2", prompt), prompts))
    for prompt, reply in zip(prompts, warm, strict=True):
        assert reply.cached >= (len(prompt) - 1) // 64 * 64
        cold = ask(cluster, model, "w1", prompt, cache_prompt=False)
        assert reply.logprobs == pytest.approx(cold.logprobs, abs=0.2)


def test_a_conversation_keeps_a_bounded_number_of_snapshots(up, current_server, tmp_path, text):
    cluster = up(workers=1)
    add(cluster, "m", write_architecture(tmp_path / "m.gguf", "qwen35"))
    messages = []
    for turn in range(12):
        messages.append({"role": "user", "content": noise(100, turn)})
        message, _, usage = chat(cluster, "m", "w1", messages)
        messages.append(message)
    attention = (usage["total_tokens"] - 1) // 64
    wait_for(lambda: cluster.node("w1")["blocks"] == attention + 4, "four snapshots to be left")


def test_a_snapshot_may_be_larger_than_a_block_may(up, current_server, tmp_path, text):
    cluster = up(ram_budget="1GiB", disk_budget=0)
    state = {"ssm.inner_size": 132 * 1024, "ssm.state_size": 512, "ssm.time_step_rank": 264}
    path = write_architecture(tmp_path / "m.gguf", "qwen35", context=256, **state)
    add(cluster, "m", path, "--slots", "1")
    cold = ask(cluster, "m", "w1", text[:66], max_tokens=1)
    wait_for(lambda: cluster.node("w1")["ram_bytes"] > 256 << 20, "the snapshot")
    assert ask(cluster, "m", "w1", text[:66], max_tokens=1) == (64, cold.logprobs)


def test_blocks_and_snapshots_come_back_from_disk_after_a_restart(
    up, current_server, tmp_path, text
):
    cluster = up(workers=1)
    for name in ("llama", "qwen35"):
        add(cluster, name, write_architecture(tmp_path / f"{name}.gguf", name))
        ask(cluster, name, "w1", text[:700])

    def is_written():
        node = cluster.node("w1")
        return node["blocks"] == 24 and node["disk_bytes"] >= node["ram_bytes"]

    wait_for(is_written, "the blocks to be written")
    cluster.stop()
    cluster.start()
    assert [reuse_of(cluster, m, "w1", text[:700]) for m in ("llama", "qwen35")] == [699, 640]
