"""Split prefill on real llama-servers: w1 is quick and prefills for w2, which is slow."""

import http.client
import json
import re
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest
from cluster import wait_for
from engine_rig import add, noise, wrap_server
from models import write_architecture
from rig import Rig
from throttle import build_slow_library

MODELS = ["llama", "qwen35", "gemma3", "mamba"]
SIZE = 2100
# Microseconds for each token. A replica's speed is that of its warm-up until it prefills again.
QUICK, SLOW = 300, 5000


class Reply(NamedTuple):
    prefiller: str | None
    cache: str
    usage: dict
    logprobs: list

    @property
    def cached(self):
        return self.usage["prompt_tokens_details"]["cached_tokens"]


class Site:
    def __init__(self, rig, server):
        self.rig, self.directory = rig, rig.directory
        library = build_slow_library(self.directory)
        command = f"""export LD_PRELOAD="$LD_PRELOAD {library}" PACE={self.directory}/w2.pace
            case $PWD in */w1/*) PACE={self.directory}/w1.pace;; esac"""
        wrapper = wrap_server(self.directory / "llama-server", server, command)
        self.cluster = rig.cluster = rig.up(llama_server=wrapper)

    def pace(self, node, delay=0, stop=0):
        draft = self.directory / "draft.pace"
        draft.write_text(f"{delay} {stop}")
        draft.rename(self.directory / f"{node}.pace")

    def load(self, models):
        self.pace("w1", QUICK)
        self.pace("w2", SLOW)
        commands = [("model", "load", m, "--node", node) for m in models for node in ("w1", "w2")]
        with ThreadPoolExecutor(len(commands)) as pool:
            list(pool.map(lambda command: self.cluster.run(*command), commands))
        self.pace("w1")
        self.pace("w2")
        for model in models:
            wait_for(lambda m=model: self.is_quicker(m), "w1 to be known as the quicker", 90)

    def reload(self, model):
        self.cluster.run("model", "unload", model)
        self.load([model])

    def is_quicker(self, model):
        self.unsplit(model, noise(512, "speed"))
        rates = {r["node"]: r.get("prefill_tokens_per_second") for r in self.rig.replicas(model)}
        return all(rates.values()) and rates["w1"] > 2 * rates["w2"]

    def ask(self, model, prompt, node="w2", key=None, **fields):
        body = {"model": model, "max_tokens": 2, "logit_bias": {"97": 100}} | fields
        body |= {"prompt": prompt, "logprobs": 0}
        with self.cluster.post("/v1/completions", body, key, node) as response:
            reply = json.load(response)
        return Reply(
            response.headers["X-Kvyard-Prefill-Node"],
            re.search('cache;desc="(.*)"', response.headers["Server-Timing"])[1],
            reply["usage"],
            reply["choices"][0]["logprobs"]["token_logprobs"],
        )

    def unsplit(self, model, prompt, node="w1"):
        return self.ask(model, prompt, node, cache_prompt=False).logprobs

    def causes(self):
        return re.findall(r"goes on without its prefiller.*", self.cluster.log())

    def undisturbed(self, model, attempt):
        """On a busy host a prefiller can be late, and the decoder is then right to go on alone."""
        for seed in range(4):
            before = len(self.causes())
            result = attempt(seed)
            if not any("late" in cause for cause in self.causes()[before:]):
                return result
            self.reload(model)
        raise AssertionError(self.causes())

    def is_idle(self):
        return not any(n["all_requests"] or n["pins"] for n in self.cluster.report("node", "ls"))


@pytest.fixture(scope="module")
def site(current_server, up_for_module, build, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        rig = Rig(up_for_module, build, tmp_path_factory.mktemp("split"), patch)
        made = Site(rig, current_server)
        for name in MODELS:
            path = write_architecture(rig.directory / f"{name}.gguf", name)
            add(made.cluster, name, path, "--slots", "1", "--prefill-selector", "node=w1")
        made.load(MODELS)
        yield made
        made.pace("w1")
        rig.finish()


@pytest.mark.parametrize("model", MODELS)
def test_a_split_gives_the_tokens_of_an_unsplit_run(site, model):
    def attempt(seed):
        text = noise(SIZE, f"{model} {seed}")
        return text, site.ask(model, text)

    text, reply = site.undisturbed(model, attempt)
    assert (reply.prefiller, reply.cache, reply.cached) == ("w1", "split", 0)
    assert reply.logprobs == site.unsplit(model, text)
    again = site.ask(model, text)
    assert (again.prefiller, again.cache) == (None, "ram")
    assert again.cached >= SIZE // 64 * 64


def test_usage_counts_a_split_once_and_only_earlier_work_as_cached(site):
    def attempt(seed):
        name = f"once{seed}"
        key = site.cluster.report("tenant", "add", name)["api_key"]
        text = noise(SIZE, name)
        site.ask("llama", text[:1024], "w1", key)
        return name, site.ask("llama", text, key=key)

    name, reply = site.undisturbed("llama", attempt)
    assert (reply.prefiller, reply.cached) == ("w1", 1024)

    def row():
        rows = site.cluster.report("usage")
        return next((r for r in rows if r["tenant"] == name and r["completion_tokens"] == 4), None)

    counts = wait_for(row, "the usage")
    assert (counts["requests"], counts["cached_tokens"]) == (2, 1024)
    assert counts["prompt_tokens"] == 1024 + SIZE


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages"])
def test_a_streamed_chat_is_split_and_shows_nothing_as_cached(site, path):
    def attempt(seed):
        messages = [{"role": "user", "content": noise(SIZE, f"{path} {seed}")}]
        body = {"model": "llama", "messages": messages, "max_tokens": 2, "stream": True}
        if "chat" in path:
            body["stream_options"] = {"include_usage": True}
        with site.cluster.post(path, body, node="w2") as response:
            return response.headers["X-Kvyard-Prefill-Node"], response.read().decode()

    prefiller, stream = site.undisturbed("llama", attempt)
    cached = re.findall(r'"(?:cached_tokens|cache_read_input_tokens)": ?(\d+)', stream)
    assert prefiller == "w1"
    assert cached and max(map(int, cached)) < 64


def test_a_tenants_selector_binds_the_prefiller_and_a_bypass_is_not_split(site):
    site.cluster.run("node", "set", "w2", "--label", "zone=edge")
    key = site.cluster.report("tenant", "add", "bound", "--selector", "zone=edge")["api_key"]
    blocks = site.cluster.node("w1")["blocks"]
    site.pace("w2", SLOW)  # so that it stays slow
    bound = site.ask("llama", noise(300, "bound"), key=key, max_tokens=1)
    bypassed = site.ask("llama", noise(300, "bypassed"), cache_prompt=False, max_tokens=1)
    site.pace("w2")
    assert (bound.prefiller, bypassed.prefiller) == (None, None)
    assert site.cluster.node("w1")["blocks"] == blocks


def test_a_client_that_leaves_frees_both_nodes_and_pays_for_the_prefill(site):
    key = site.cluster.report("tenant", "add", "leaver")["api_key"]
    link = http.client.HTTPConnection(urlsplit(site.cluster.url).netloc)
    site.pace("w1", stop=1024)
    try:
        body = json.dumps({"model": "mamba", "prompt": noise(SIZE, "leaves")})
        headers = {"Authorization": f"Bearer {key}", "X-Kvyard-Node": "w2"}
        link.request("POST", "/v1/completions", body, headers)
        wait_for(lambda: site.cluster.node("w2")["requests"], "the request to be sent")
        link.close()
    finally:
        site.pace("w1")
    wait_for(site.is_idle, "both nodes to be idle")
    rows = wait_for(
        lambda: [r for r in site.cluster.report("usage") if r["tenant"] == "leaver"], "usage"
    )
    assert (rows[0]["requests"], rows[0]["cached_tokens"]) == (1, 0)
    assert 0 < rows[0]["prompt_tokens"] <= SIZE


def test_the_decoder_goes_on_from_what_a_stalled_prefiller_sent(site):
    text = noise(SIZE, "stalled")
    site.pace("w1", stop=1024)
    try:
        reply = site.ask("llama", text)
    finally:
        site.pace("w1")
    received = int(re.search(r"received_tokens\W+(\d+)", site.causes()[-1])[1])
    assert "late" in site.causes()[-1]
    assert received in (
        0,
        448,
        960,
    )  # all but the last block of each chunk, unless it was late before
    assert (reply.prefiller, reply.cached) == ("w1" if received else None, 0)
    wait_for(site.is_idle, "both nodes to be idle")
    assert reply.logprobs == site.unsplit("llama", text)


def test_a_hybrid_goes_on_from_a_snapshot_when_its_prefiller_dies(site):
    def attempt(seed):
        text = noise(4000, f"dies {seed}")
        # All blocks but the last that is computed, and at least one snapshot.
        wanted = site.cluster.node("w2")["blocks"] + 3584 // 64
        site.pace("w1", stop=3584)
        with ThreadPoolExecutor(1) as pool:
            call = pool.submit(site.ask, "qwen35", text)
            wait_for(lambda: call.done() or site.cluster.node("w2")["blocks"] >= wanted, "blocks")
            site.rig.kill("w1")
        site.pace("w1")
        site.rig.restart("w1", "--data-listen", "none")
        return text, call.result()

    text, reply = site.undisturbed("qwen35", attempt)
    assert (reply.prefiller, reply.cache, reply.cached) == ("w1", "split", 0)
    assert reply.logprobs == site.unsplit("qwen35", text, "w2")


def test_a_prefiller_with_no_inbound_port_is_reached_over_nats(site):
    if site.cluster.node("w1")["data_url"]:
        site.rig.reconfigure("w1", "--data-listen", "none")
    site.cluster.run("model", "unload", "llama")
    site.rig.reconfigure("w2")  # which otherwise avoids a peer that has died for 5 s
    site.load(["llama"])

    def attempt(seed):
        text = noise(SIZE, f"relayed {seed}")
        return text, site.ask("llama", text)

    text, reply = site.undisturbed("llama", attempt)
    assert (reply.prefiller, reply.cache) == ("w1", "split")
    assert reply.logprobs == site.unsplit("llama", text)
