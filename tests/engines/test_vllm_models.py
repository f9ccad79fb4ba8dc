"""Each kind of layer: on vLLM's CPU build, and on the makers' newest wheel without its kernels."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from cluster import ROOT
from vllm_rig import VARIABLES

NEWEST = Path(os.environ.get("TEST_VLLM", ROOT / ".deps/vllm-newest"))
KINDS = ["full", "window", "window-only", "recurrent"]


@pytest.fixture(scope="module")
def cluster(up_for_module):
    return up_for_module(workers=1, ram_budget="1GiB")


def run_scenarios(cluster, path, *arguments, **variables):
    variables |= {name: value for name, value in VARIABLES.items() if "KVCACHE" not in name}
    variables |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_TARGET_DEVICE": "cpu"}
    variables |= {"KVYARD_BLOCKS_URL": cluster.node("w1")["local_url"]}
    variables |= {"PYTHONPATH": os.pathsep.join(map(str, [*path, ROOT / "scripts"]))}
    command = [sys.executable, Path(__file__).with_name("vllm_scenarios.py"), *arguments]
    environment = cluster.environment() | variables
    ran = subprocess.run(command, env=environment, text=True, capture_output=True)
    assert "every scenario passed" in ran.stdout, ran.stdout[-3000:] + ran.stderr[-6000:]
    assert "kvyard connector: off: vLLM reset its caches" in ran.stderr
    return ran.stdout


@pytest.mark.parametrize("kind", KINDS)
def test_the_cpu_build_reuses_state_and_gives_the_same_tokens(cluster, site, tiny, kind):
    run_scenarios(cluster, [site], tiny(kind), kind)


@pytest.mark.parametrize("kind", KINDS)
def test_the_newest_wheel_gets_the_right_bytes_in_its_pages(cluster, site, package, tiny, kind):
    variables = {"KVYARD_PAGED_KERNEL": "1"}
    output = run_scenarios(cluster, [site, NEWEST], tiny(kind), kind, "stand-in", **variables)
    version = re.search(r"LLM engine \(v(\d+)\.(\d+)", output).groups()
    from kvyard._vllm_plugin import NEWEST_VLLM

    assert tuple(map(int, version)) == NEWEST_VLLM or "TEST_VLLM" in os.environ
