"""The connector in a real vLLM. The tests print the time to first token."""

import base64
import io
import json
import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
from cluster import DIRECT, wait_for
from PIL import Image
from rig import refusal
from safetensors.torch import save_file
from vllm_rig import (
    BLOCK_TOKENS,
    MODEL,
    Answer,
    Relay,
    add_vllm,
    await_blocks,
    complete,
    load,
    prompt_of,
    report_speed,
    serve,
    write_vision_model,
)

CONNECTOR = {
    "kv_connector": "KvyardConnector",
    "kv_connector_module_path": "kvyard.vllm",
    "kv_role": "kv_both",
}
BLOCK_BYTES = BLOCK_TOKENS * 30 * 2 * 3 * 64 * 4  # layers, K and V, heads, their size, float32


def write_adapter(directory, seed):
    torch.manual_seed(seed)
    directory.mkdir()
    settings = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "target_modules": ["v_proj"]}
    (directory / "adapter_config.json").write_text(json.dumps(settings))
    weights = {
        f"base_model.model.model.layers.{layer}.self_attn.v_proj.lora_{half}.weight": (
            torch.randn(shape) / 30
        )
        for layer in range(30)
        for half, shape in (("A", (8, 576)), ("B", (192, 8)))
    }
    save_file(weights, directory / "adapter_model.safetensors")
    return directory


def test_model_add_shares_blocks_between_nodes_and_counts_them_by_tenant(up, site):
    cluster = up(workers=2, ram_budget="1GiB")
    other = cluster.report("tenant", "add", "other")["api_key"]
    poor = cluster.report("tenant", "add", "poor", "--max-bytes", "1MiB")["api_key"]
    add_vllm(cluster, MODEL, "--enable-log-requests", PYTHONPATH=site)

    def ask(node, prompt, key=None, **fields):
        return complete(partial(cluster.post, key=key, node=node), prompt, **fields)

    def start(node):
        load(cluster, node)
        ask(node, "A first request is slow for reasons of its own")

    def logs():
        return cluster.run("model", "logs", "m").stdout

    prompts = [prompt_of(seed, blocks=16) for seed in (3, 4, 5)]
    start("w1")
    cold = [ask("w1", prompt) for prompt in prompts]
    theirs = ask("w1", prompt_of(2), key=other)
    await_blocks(cluster, 50)
    earlier_logs = logs()
    cluster.run("model", "unload", "m")

    start("w2")
    # The second time, they are in vLLM's own prefix cache.
    pairs = [(ask("w2", prompt), ask("w2", prompt)) for prompt in prompts]
    for first, (warm, _) in zip(cold, pairs, strict=True):
        assert (first.cached, warm.cached) == (0, 16 * BLOCK_TOKENS) and warm.agrees_with(first)
    imported, resident = zip(*pairs, strict=True)
    report_speed("vLLM on another worker", cold=cold, imported=imported, resident=resident)
    again = ask("w2", prompt_of(2), key=other)
    assert again.cached == 2 * BLOCK_TOKENS and again.agrees_with(theirs)
    await_blocks(cluster, 50, "w2")

    # None of these may import those two blocks, and only the last two may save their own.
    smuggled = {"session_id": other, "vllm_xargs": {"session_id": other}}
    assert ask("w2", prompt_of(2), key=other, cache_prompt=False, **smuggled).cached == 0
    refused = ask("w2", prompt_of(2), key=poor)
    assert refused.cached == 0 and refused.agrees_with(theirs)
    wait_for(lambda: "a put ended in QUOTA_EXCEEDED" in logs(), "the refusal", 120)
    assert cluster.node("w2")["blocks"] == 50
    assert ask("w2", prompt_of(2), session_id=other).cached == 0
    await_blocks(cluster, 52, "w2")
    assert ask("w2", prompt_of(2), key=other, cache_salt="another domain").cached == 0
    await_blocks(cluster, 54, "w2")
    cluster.run("tenant", "purge", "other")
    await_blocks(cluster, 50, "w2")
    await_blocks(cluster, 48, "w1")
    assert ask("w2", prompt_of(2), key=other).cached == 0

    status, error, _ = refusal(cluster.post, "/v1/chat/completions", {"model": "m"})
    assert status == 400 and "kvg_" not in str(error) + earlier_logs + logs() + cluster.log()


def test_two_ranks_share_the_blocks_of_the_same_image_only(up, site, tmp_path):
    cluster = up(workers=1)
    other = cluster.report("tenant", "add", "other")["api_key"]
    options = ["--tensor-parallel-size", "2", "--no-enable-prefix-caching"]
    add_vllm(cluster, write_vision_model(tmp_path / "model"), *options, PYTHONPATH=site)
    load(cluster, "w1")

    def ask(colour, key=None):
        """A block of text, then two that depend on the image."""
        Image.new("RGB", (112, 112), colour).save(png := io.BytesIO(), "PNG")
        url = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
        text = {"type": "text", "text": " stone" * 130}
        image = {"type": "image_url", "image_url": {"url": url}, "uuid": "a careless id"}
        body = {"model": "m", "messages": [{"role": "user", "content": [text, image, text]}]}
        body |= {"max_tokens": 4, "temperature": 0, "logprobs": True}
        with cluster.post("/v1/chat/completions", body, key) as reply:
            answer = json.load(reply)
        chosen = answer["choices"][0]["logprobs"]["content"]
        return Answer(
            tokens=[each["token"] for each in chosen],
            logprobs=[each["logprob"] for each in chosen],
            usage=answer["usage"],
        )

    red = ask("red")
    await_blocks(cluster, 2 * 3)
    again, blue = ask("red"), ask("blue")
    assert (red.cached, again.cached) == (0, 3 * BLOCK_TOKENS) and again.agrees_with(red)
    assert blue.cached == BLOCK_TOKENS and not blue.agrees_with(red)
    await_blocks(cluster, 2 * 5)
    theirs = ask("blue", other)
    assert theirs.cached == 0 and theirs.agrees_with(blue)


def test_two_ranks_with_latent_attention_store_each_block_once(up, site, tiny, tmp_path):
    """The CPU's MLA gives other tokens after any cached prefix, so vLLM's own is the reference."""
    cluster = up(workers=1)
    variables = {"PYTHONPATH": f"{site}:{Path(__file__).parent}", "VLLM_SERVER_DEV_MODE": "1"}
    variables |= {"KVYARD_BLOCKS_URL": cluster.node("w1")["local_url"]}
    options = ["--tensor-parallel-size", "2", "--block-size", "16"]
    options += ["--scheduler-cls", "caching_scheduler.Caching"]
    options += ["--kv-transfer-config", json.dumps(CONNECTOR)]
    environment = cluster.environment() | variables
    with serve(tiny("latent"), tmp_path / "vllm.log", environment, *options) as server:
        blocks = server.ask(prompt_of(1), max_tokens=1).usage["prompt_tokens"] // 16
        await_blocks(cluster, blocks)
        resident = server.ask(prompt_of(1), max_tokens=4)
        server.post("/reset_prefix_cache", {}).close()
        imported = server.ask(prompt_of(1), max_tokens=4)
        with DIRECT.open(server.url + "/metrics") as reply:
            hits = re.search(
                r"^vllm:external_prefix_cache_hits_total\S* (\d+)", reply.read().decode(), re.M
            )
    assert int(hits[1]) == blocks * 16
    assert resident.cached == imported.cached == blocks * 16 and imported.agrees_with(resident)


def test_a_vllm_of_ones_own_imports_blocks_and_outlives_the_worker(rig, site, tmp_path):
    cluster = rig.start(ram_budget="1GiB")
    relay = Relay(cluster.node("w1")["local_url"].removeprefix("unix://"))
    environment = cluster.environment() | {"PYTHONPATH": str(site)}
    one, two = write_adapter(tmp_path / "one", 1), write_adapter(tmp_path / "two", 2)
    same = shutil.copytree(one, tmp_path / "same")
    copy = shutil.copytree(MODEL, tmp_path / "copy")

    def start(model, *adapters):
        # The test leaves out kv_load_failure_policy, as users will.
        connector = CONNECTOR | {"kv_connector_extra_config": {"url": relay.url, "timeout": 10}}
        options = ["--kv-transfer-config", json.dumps(connector), "--enable-lora"]
        # Every hit is then kvyard's.
        options += ["--no-enable-prefix-caching", "--lora-modules", *adapters]
        return serve(model, tmp_path / "vllm.log", environment, *options)

    with start(MODEL, f"a={one}") as first:
        first.ask("A first request is slow for reasons of its own")
        cold, short = first.ask(prompt_of(1, blocks=16)), first.ask(prompt_of(2, blocks=3))
        adapted = first.ask(prompt_of(2, blocks=3), model="a")
        assert adapted.cached == 0 and not adapted.agrees_with(short)
        await_blocks(cluster, 22)

    with start(copy, f"a={two}", f"b={same}") as fresh:
        fresh.ask("A first request is slow for reasons of its own")
        warm = fresh.ask(prompt_of(1, blocks=16))
        assert (cold.cached, warm.cached) == (0, 16 * BLOCK_TOKENS) and warm.agrees_with(cold)
        report_speed("vLLM by itself, through a relay", cold=[cold], imported=[warm])
        check_identity(fresh, adapted)
        check_crowd(fresh, short)
        check_outages(fresh, short, rig, relay)
        assert cluster.api_key not in fresh.log.read_text()


def check_identity(server, adapted):
    prompt = prompt_of(2, blocks=3)
    renamed = server.ask(prompt, model="b")
    assert renamed.cached == 3 * BLOCK_TOKENS and renamed.agrees_with(adapted)
    assert server.ask(prompt, model="a").cached == 0
    assert server.ask(prompt, cache_salt="another domain").cached == 0


def check_crowd(server, expected):
    """Requests at once, of which some go away while their blocks are on their way."""
    prompt = prompt_of(2, blocks=3)

    def leave():
        body = {"model": "m", "prompt": prompt_of(1, blocks=16), "stream": True}
        server.post("/v1/completions", body).close()

    with ThreadPoolExecutor(8) as pool:
        tasks = [(pool.submit(leave), pool.submit(server.ask, prompt)) for _ in range(4)]
    for left, asked in tasks:
        left.result()
        assert asked.result().cached == 3 * BLOCK_TOKENS and asked.result().agrees_with(expected)


def check_outages(server, expected, rig, relay):
    prompt = prompt_of(2, blocks=3)

    def await_reuse():
        wait_for(lambda: server.ask(prompt, max_tokens=1).cached, "blocks to be reused", 300)

    # The lookup succeeds, and then the load breaks off: in the second block, and in the first.
    for limit in (1.5 * BLOCK_BYTES, 0):
        recoveries = server.log.read_text().count("a load broke off")
        relay.limit = limit
        assert server.ask(prompt).agrees_with(expected)
        assert server.log.read_text().count("a load broke off") > recoveries
        relay.limit = float("inf")
        await_reuse()

    worker = rig.member_pid("w1")
    os.kill(worker, signal.SIGSTOP)
    try:
        frozen = server.ask(prompt)
    finally:
        os.kill(worker, signal.SIGCONT)
    assert frozen.cached == 0 and frozen.agrees_with(expected)
    await_reuse()

    rig.kill("w1")
    dead = server.ask(prompt)
    assert dead.cached == 0 and dead.agrees_with(expected)
    rig.restart("w1")
    await_reuse()
    assert server.ask(prompt).agrees_with(expected)
