"""The connector beside release 0.1.0, and under a vLLM that it does not know."""

import os
import shlex
import subprocess
import sys

import pytest
from cluster import ROOT
from vllm_rig import (
    BLOCK_TOKENS,
    VARIABLES,
    add_vllm,
    await_blocks,
    complete,
    load,
    prompt_of,
    vllm_command,
)

RELEASE = ROOT / ".deps/release-0.1.0"
needs_release = pytest.mark.skipif(not RELEASE.exists(), reason="run scripts/setup.sh release")

UNKNOWN_VLLM = """
import sys, vllm
vllm.__version__ = sys.argv[2]
connector = {"kv_connector": "KvyardConnector", "kv_connector_module_path": "kvyard.vllm"}
connector["kv_role"] = "kv_both"
llm = vllm.LLM(sys.argv[1], enforce_eager=True, kv_transfer_config=connector)
sampling = vllm.SamplingParams(max_tokens=3, ignore_eos=True)
print("tokens:", len(llm.generate("A prompt", sampling)[0].outputs[0].token_ids))
"""


@needs_release
def test_the_package_of_0_1_0_shares_blocks_with_this_one(up, site, tiny):
    cluster = up(workers=2)
    # That directory has no entry point for vLLM's plugin, and site's names the same module.
    path = shlex.quote(f"{RELEASE / 'python'}:{site}")
    old = f"env PYTHONPATH={path} {vllm_command()}"
    flags = ["--exec-on", f"node=w1:{old}", "--prefill-selector", "node=w1"]
    add_vllm(cluster, tiny("full"), flags=flags, PYTHONPATH=site)
    load(cluster, "w1", "w2")

    def ask(node, seed):
        return complete(lambda *call: cluster.post(*call, node=node), prompt_of(seed, blocks=4))

    for seed, (first, second) in enumerate([("w1", "w2"), ("w2", "w1")], 1):
        cold = ask(first, seed)
        await_blocks(cluster, 4 * seed, first)
        warm = ask(second, seed)
        assert (cold.cached, warm.cached) == (0, 4 * BLOCK_TOKENS) and warm.agrees_with(cold)
    speeds = {
        each["node"]: each.get("prefill_tokens_per_second")
        for each in cluster.report("model", "ls")[0]["replicas"]
    }
    assert speeds["w2"] and not speeds["w1"] and "prefill_node" not in cluster.log()


@needs_release
def test_a_worker_of_0_1_0_gets_blocks_and_no_reports(up, site, tiny):
    cluster = up(workers=1, program=RELEASE / "kvyard")
    add_vllm(cluster, tiny("full"), "--no-enable-prefix-caching", PYTHONPATH=site)
    load(cluster, "w1")
    cold = complete(cluster.post, prompt_of(1))
    await_blocks(cluster, 2)
    warm = complete(cluster.post, prompt_of(1))
    assert warm.cached == 2 * BLOCK_TOKENS and warm.agrees_with(cold)
    assert "block_bytes" not in cluster.run("model", "logs", "m").stdout


def test_a_vllm_outside_the_range_serves_without_the_connector(site, tiny):
    variables = {"PYTHONPATH": str(site), "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    command = [sys.executable, "-c", UNKNOWN_VLLM, tiny("full"), "0.37.0"]
    environment = os.environ | VARIABLES | variables
    ran = subprocess.run(command, env=environment, text=True, capture_output=True)
    assert "tokens: 3" in ran.stdout, ran.stderr[-3000:]
    assert "off: this kvyard supports vLLM 0.32 to 0.36, and this is vLLM 0.37.0" in ran.stderr
