"""KV blocks of the built-in engine, from one worker to another."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest
from cluster import wait_for
from engine_rig import add, noise
from tiny_model import write_adapter, write_model

pytestmark = pytest.mark.usefixtures("needs_engine")

BLOCK = 64


class Reply(NamedTuple):
    text: str
    cached: int


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "tiny.gguf")


@pytest.fixture(scope="module")
def cluster(server, up_for_module, model):
    cluster = up_for_module(llama_server=server)
    add(cluster, "tiny", model)
    return cluster


@pytest.fixture
def prompt(request):
    """Text that no other test uses; a character is a token."""
    return noise(2200, request.node.name)


def ask(cluster, node, prompt, key=None, **fields):
    body = {"model": "tiny", "prompt": prompt, "temperature": 0, "max_tokens": 32} | fields
    with cluster.post("/v1/completions", body, key, node) as response:
        assert response.headers["X-Kvyard-Node"] == node
        reply = json.load(response)
    usage = reply["usage"]
    return Reply(reply["choices"][0]["text"], usage["prompt_tokens_details"]["cached_tokens"])


def cold(cluster, node, prompt):
    reply = ask(cluster, node, prompt, cache_prompt=False)
    assert reply.cached == 0
    return reply.text


@pytest.mark.parametrize(
    ("first", "second"),
    [(64, 64), (64, 65), (65, 65), (100, 128), (128, 700), (513, 513), (600, 1100), (2048, 2112)],
)
def test_worker_2_continues_worker_1s_prefix_as_a_cold_run_would(cluster, prompt, first, second):
    assert ask(cluster, "w1", prompt[:first], max_tokens=1).cached == 0
    shared = min(first, second - 1) if second > BLOCK else 0
    assert ask(cluster, "w2", prompt[:second]) == (cold(cluster, "w2", prompt[:second]), shared)


def test_a_repeated_prompt_gets_the_same_reply(cluster, prompt):
    first = ask(cluster, "w1", prompt[:300], max_tokens=100)
    assert ask(cluster, "w1", prompt[:300], max_tokens=100) == (first.text, 299)


def test_reuse_ends_at_the_token_that_differs(cluster, prompt):
    ask(cluster, "w1", prompt[:400])
    edited = prompt[:200] + "!" + prompt[201:400]
    assert ask(cluster, "w2", edited) == (cold(cluster, "w2", edited), 200)


def test_a_generated_turn_is_reused_by_the_next(cluster, prompt):
    def turn(node, messages):
        body = {"model": "tiny", "messages": messages, "temperature": 0, "max_tokens": 200}
        with cluster.post("/v1/chat/completions", body, node=node) as response:
            return json.load(response)

    question = {"role": "user", "content": prompt[:20]}
    first = turn("w1", [question])
    second = turn("w2", [question, first["choices"][0]["message"], question])
    assert first["usage"]["prompt_tokens"] < BLOCK
    assert second["usage"]["prompt_tokens_details"]["cached_tokens"] == 3 * BLOCK


def test_requests_in_one_batch_store_and_get_their_own_blocks(cluster, prompt):
    prompts = [prompt[start : start + 300] for start in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda text: ask(cluster, "w1", text), prompts))
        warm = list(pool.map(lambda text: ask(cluster, "w2", text, max_tokens=2), prompts))
    assert [reply.cached for reply in warm] == [299] * 6
    # Shared batches round differently, which may tip a close choice.
    same = [
        cold(cluster, "w2", text)[:2] == reply.text
        for text, reply in zip(prompts, warm, strict=True)
    ]
    assert sum(same) >= 4


def test_a_request_shares_only_its_own_prefix_with_a_running_one(cluster, model, prompt):
    add(cluster, "long", model, "--context", "100000")
    prompts = [prompt[:600], prompt[:256] + prompt[1000:1344], prompt[1400:2000]]
    alone = [ask(cluster, "w1", text, model="long", max_tokens=2).text for text in prompts]
    body = {"model": "long", "prompt": prompts[0], "max_tokens": 50000, "stream": True}
    with cluster.post("/v1/completions", body, node="w1") as running:
        running.readline()
        beside = [ask(cluster, "w1", text, model="long", max_tokens=2) for text in prompts]
    assert beside == [(text, 599) for text in alone]


def test_another_tenant_gets_nothing(cluster, prompt):
    key = cluster.report("tenant", "add", "other")["api_key"]
    mine = ask(cluster, "w1", prompt[:300])
    assert ask(cluster, "w1", prompt[:300], key) == (mine.text, 0)
    ask(cluster, "w1", prompt[300:600])
    assert ask(cluster, "w2", prompt[300:600], key).cached == 0
    assert ask(cluster, "w2", prompt[:300], key).cached == 299


def test_another_cache_salt_gets_nothing(cluster, prompt):
    salts = [None, "red", "Red", "red ", "red\0dish", "r\u00e9d\r\nX: y"]
    for node, cached in [("w1", 0), ("w2", 149)]:
        replies = [ask(cluster, node, prompt[:150], cache_salt=salt) for salt in salts]
        assert [reply.cached for reply in replies] == [cached] * len(salts)


def test_cache_prompt_false_neither_stores_nor_reuses(cluster, prompt):
    replies = [ask(cluster, "w1", prompt[:150], cache_prompt=on) for on in (False, True) * 2]
    assert [reply.cached for reply in replies] == [0, 0, 0, 149]


def test_another_model_adapter_or_scale_gets_nothing(cluster, model, prompt, tmp_path):
    one, two = (write_adapter(tmp_path / f"lora{seed}.gguf", seed) for seed in (1, 2))
    add(cluster, "weights", write_model(tmp_path / "tiny.gguf", seed=1))
    add(cluster, "one", model, "--adapter", one)
    add(cluster, "half", model, "--adapter", f"{one}:0.5")
    add(cluster, "two", model, "--adapter", two)
    names = ["tiny", "weights", "one", "half", "two"]
    replies = [ask(cluster, "w1", prompt[:300], model=name) for name in names]
    assert [reply.cached for reply in replies] == [0] * 5
    assert len({reply.text for reply in replies}) == 5
    assert ask(cluster, "w2", prompt[:300], model="half") == (replies[3].text, 299)


def test_a_cache_type_and_flags_that_can_change_the_kv_have_blocks_of_their_own(
    cluster, model, prompt
):
    add(cluster, "q8", model, "--cache-type", "q8_0")
    add(cluster, "rope", model, "--engine-arg=--rope-freq-base=500")
    add(cluster, "harmless", model, "--engine-arg=--top-k=5")
    names = ["tiny", "q8", "rope", "harmless"]
    replies = [ask(cluster, "w1", prompt[:300], model=name) for name in names]
    assert [reply.cached for reply in replies] == [0, 0, 0, 299]
    assert replies[2].text != replies[0].text
    assert ask(cluster, "w2", prompt[:300], model="q8") == (replies[1].text, 299)


def test_a_long_chat_is_shared_while_it_still_answers(cluster, model, prompt):
    add(cluster, "long", model, "--context", "100000")
    body = {"model": "long", "messages": [{"role": "user", "content": prompt}], "stream": True}
    # Each probe leaves blocks behind, so each is longer than the last by more than it could find.
    sizes = iter(range(200, 2200, 100))

    def probe():
        size = next(sizes)
        text = f"<|im_start|>user\n{prompt[:size]}"
        return ask(cluster, "w2", text, model="long", max_tokens=1).cached > size

    with cluster.post("/v1/chat/completions", body, node="w1") as running:
        running.readline()
        wait_for(probe, "a hit on the running chat")


def test_blocks_fit_an_engine_with_other_slots_and_context(cluster, model, prompt):
    add(cluster, "narrow", model, "--slots", "1", "--context", "512")
    first = ask(cluster, "w1", prompt[:300])
    assert ask(cluster, "w2", prompt[:300], model="narrow") == (first.text, 299)


def has_unread_bytes(port):
    """Whether a TCP connection to this local port has sent what its server has not read."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return any(
        row[1].endswith(f":{port:04X}") and row[3] == "01" and int(row[4].split(":")[1], 16) > 0
        for row in rows
    )


def test_a_request_survives_the_death_of_the_worker_it_pulls_from(up, model, prompt):
    cluster = up()
    add(cluster, "tiny", model)
    expected = cold(cluster, "w2", prompt[:1000])
    ask(cluster, "w1", prompt[:1000])
    assert ask(cluster, "w2", prompt[:200], max_tokens=1).cached == 199
    source = cluster.node("w1")
    os.kill(source["pid"], signal.SIGSTOP)
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(ask, cluster, "w2", prompt[:1000])
        try:
            wait_for(lambda: has_unread_bytes(urlsplit(source["data_url"]).port), "the pull")
        finally:
            os.kill(source["pid"], signal.SIGKILL)
    assert reply.result() == (expected, 256)


def test_blocks_are_exact_without_flash_attention_too(up, model, prompt, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_FLASH_ATTN", "off")
    cluster = up()
    add(cluster, "tiny", model)
    ask(cluster, "w1", prompt[:600])
    assert ask(cluster, "w2", prompt[:900]) == (cold(cluster, "w2", prompt[:900]), 600)


def test_a_store_too_small_for_the_prompt_costs_only_time(up, model, prompt):
    cluster = up(workers=1, ram_budget="1MiB", disk_budget=0)
    add(cluster, "tiny", model)
    first, second = ask(cluster, "w1", prompt), ask(cluster, "w1", prompt)
    assert first.text == second.text
    assert second.cached < 2176
