"""`cache warm` with a real vLLM."""

import json
import random
import re
import urllib.request

import pytest
from vllm_rig import BLOCK_TOKENS, WORDS, add_vllm, load


@pytest.mark.parametrize("kind", ["full", "window"])
def test_a_system_prompt_is_a_hit_on_a_node_that_had_no_replica(up, site, tiny, tmp_path, kind):
    cluster = up(workers=2)
    add_vllm(cluster, tiny(kind), PYTHONPATH=site)
    load(cluster, "w1")
    # The fourth block ends among the tokens that close the user's turn.
    text = " ".join(random.Random(1).choices(WORDS, k=4 * BLOCK_TOKENS - 12))
    messages = [{"role": "system", "content": text}]
    (tmp_path / "request.json").write_text(json.dumps({"messages": messages, "cache_salt": "s"}))
    result = cluster.report("cache", "warm", "m", "-f", tmp_path / "request.json", "--keep", "1h")
    assert 4 * BLOCK_TOKENS < result["tokens"] < 4 * BLOCK_TOKENS + 6
    assert [node["state"] for node in result["nodes"]] == ["warm", "warm"]

    cluster.run("model", "unload", "m")
    load(cluster, "w2")
    messages.append({"role": "user", "content": "Which word came first?"})
    body = {"model": "m", "messages": messages, "cache_salt": "s", "max_tokens": 1}
    with cluster.post("/v1/chat/completions", body, node="w2") as reply:
        usage = json.load(reply)["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == 3 * BLOCK_TOKENS
    key = {"Authorization": f"Bearer {cluster.exports['KVYARD_ADMIN_KEY']}"}
    with cluster.open(urllib.request.Request(cluster.url + "/metrics", headers=key)) as reply:
        hits = re.findall(
            r'^kvyard_block_hits_total{.*tier="(\w+)".*} [1-9]', reply.read().decode(), re.M
        )
    assert set(hits) == {"ram"}
