"""Two real vLLMs: w1 is quick and prefills for w2, which is slow."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cluster import wait_for
from vllm_rig import BLOCK_TOKENS, add_vllm, await_blocks, complete, load, prompt_of

CHUNK_BLOCKS = 4
# Seconds for each token. They are slow enough that a busy host does not make w1 late.
QUICK, SLOW = 0.002, 0.03


class Pair:
    def __init__(self, rig, site, model, *options):
        self.rig, self.cluster = rig, rig.start(workers=2, ram_budget="1GiB")
        options += ("--scheduler-cls", "paced_scheduler.Paced")
        options += ("--max-num-batched-tokens", str(CHUNK_BLOCKS * BLOCK_TOKENS))
        path = f"{site}:{Path(__file__).parent}"
        flags = ["--prefill-selector", "node=w1"]
        add_vllm(self.cluster, model, *options, flags=flags, PYTHONPATH=path, PACES=rig.gates)
        self.pace("w1", QUICK)
        self.pace("w2", SLOW)
        load(self.cluster, "w1", "w2")
        wait_for(lambda: all(self.speeds().values()), "the speeds of the warm-up")

    def speeds(self):
        return {each["node"]: each.get("prefill_tokens_per_second") for each in self.rig.replicas()}

    def pace(self, node, seconds=0, stop=0):
        draft = self.rig.gates / "draft"
        draft.write_text(f"{seconds} {stop}")
        draft.rename(self.rig.gates / node)

    def ask(self, prompt, node="w2", **fields):
        """Returns the answer, and the reply's headers."""
        replies = []

        def post(path, body):
            replies.append(self.cluster.post(path, body, node=node))
            return replies[-1]

        return complete(post, prompt, **fields), replies[-1].headers

    def computed(self, node):
        """The tokens that the node's vLLM has run its model on."""
        lines = (self.rig.gates / f"{node}.steps").read_text().split()
        return sum(map(int, lines))


@pytest.mark.parametrize("kind", ["full", "recurrent"])
def test_a_quick_vllm_prefills_for_a_slow_one(rig, site, tiny, kind):
    pair = Pair(rig, site, tiny(kind), *(["--dtype", "bfloat16"] * (kind == "recurrent")))
    speeds = pair.speeds()
    assert speeds["w2"] < 1 / SLOW and speeds["w2"] < speeds["w1"] < 1 / QUICK
    pair.pace("w2")

    prompt, before = prompt_of(1, blocks=16), pair.computed("w2")
    split, headers = pair.ask(prompt)
    assert headers["X-Kvyard-Prefill-Node"] == "w1", pair.cluster.log()
    assert split.cached == 0 and pair.computed("w2") - before < 2 * BLOCK_TOKENS
    assert split.agrees_with(pair.ask(prompt, "w1", cache_prompt=False)[0])
    again, headers = pair.ask(prompt)
    assert again.cached == 16 * BLOCK_TOKENS and "X-Kvyard-Prefill-Node" not in headers
    check_warming(pair)
    if kind == "full":
        check_a_killed_prefiller(pair)


def check_warming(pair):
    system = {"role": "system", "content": prompt_of(3, blocks=4)}
    path = pair.rig.directory / "request.json"
    path.write_text(json.dumps({"messages": [system]}))
    before = pair.computed("w2")
    pair.cluster.run("cache", "warm", "m", "--file", path, "--tenant", "default")
    messages = [system, {"role": "user", "content": "What was the code?"}]
    body = {"model": "m", "messages": messages, "max_tokens": 1}
    with pair.cluster.post("/v1/chat/completions", body, node="w2") as reply:
        cached = json.load(reply)["usage"]["prompt_tokens_details"]["cached_tokens"]
    assert cached >= 3 * BLOCK_TOKENS and pair.computed("w2") - before < 2 * BLOCK_TOKENS


def check_a_killed_prefiller(pair):
    prompt, sent = prompt_of(2, blocks=16), 2 * CHUNK_BLOCKS
    expected = pair.ask(prompt, "w1", cache_prompt=False)[0]
    blocks, before = pair.cluster.node("w2")["blocks"], pair.computed("w2")
    pair.pace("w1", QUICK, stop=sent * BLOCK_TOKENS)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(pair.ask, prompt)
        # They cross while the prompt is unfinished.
        wait_for(lambda: pair.cluster.node("w2")["blocks"] >= blocks + sent, "the blocks", 120)
        engine = next(each["pid"] for each in pair.rig.replicas() if each["node"] == "w1")
        os.killpg(engine, signal.SIGKILL)
    answer, headers = call.result()
    assert answer.agrees_with(expected) and headers["X-Kvyard-Prefill-Node"] == "w1"
    generated = len(answer.tokens) - 1
    rest = answer.usage["prompt_tokens"] - sent * BLOCK_TOKENS
    assert pair.computed("w2") - before == rest + generated
    await_blocks(pair.cluster, blocks + 16, "w2")
