"""What `cache warm` costs for a fleet: the prefills, and what the node that computes must send."""

import json
import re
import tempfile
import time
import urllib.request
from collections import Counter
from pathlib import Path

from cluster import ROOT, Cluster
from rows import row
from tiny_model import write_model

NODES = 8
SYSTEM = {"role": "system", "content": "Answer briefly, and cite the handbook. " * 50}


def read_counter(cluster: Cluster, name: str) -> Counter[str]:
    """By node."""
    key = {"Authorization": f"Bearer {cluster.exports['KVYARD_ADMIN_KEY']}"}
    with cluster.open(urllib.request.Request(cluster.url + "/metrics", headers=key)) as reply:
        text = reply.read().decode()
    totals: Counter[str] = Counter()
    for node, value in re.findall(rf'^kvyard_{name}{{.*node="(\w+)".*}} (\S+)$', text, re.M):
        totals[node] += int(float(value))
    return totals


def is_local_hit(cluster: Cluster, node: str) -> bool:
    body = {"model": "m", "messages": [SYSTEM, {"role": "user", "content": node}], "max_tokens": 1}
    with cluster.post("/v1/chat/completions", body, node=node) as reply:
        cached = json.load(reply)["usage"]["prompt_tokens_details"]["cached_tokens"]
        return cached >= len(SYSTEM["content"]) and "peer" not in reply.headers["Server-Timing"]


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as name,
        Cluster(ROOT / "build/kvyard", Path(name) / "cluster", NODES) as cluster,
    ):
        request = Path(name) / "request.json"
        request.write_text(json.dumps({"messages": [SYSTEM]}))
        cluster.run("model", "add", "m", write_model(Path(name) / "m.gguf"), "--threads", "1")
        nodes = [node["name"] for node in cluster.report("node", "ls")]
        for node in nodes:
            cluster.run("model", "load", "m", "--node", node)
        start = time.monotonic()
        result = cluster.report("cache", "warm", "m", "--file", request)
        seconds = time.monotonic() - start

        # Only an engine writes blocks, so these are the bytes that were computed anywhere.
        written = read_counter(cluster, "block_written_bytes_total").total() / 1024
        sent = read_counter(cluster, "block_lent_bytes_total")[result["computed_on"]] / 1024
        prefix = read_counter(cluster, "copied_bytes_total").total() / (NODES - 1) / 1024
        print(f"{result['tokens']} tokens to {NODES} nodes in {seconds:.2f} s")
        row("prefills: KiB that engines stored, and the prefix's", written, prefix, "<= 1")
        row("KiB from the first node, and the prefix's", sent, prefix, "<= 2")
        hits = sum(is_local_hit(cluster, node) for node in nodes)
        row("nodes where the next request is a hit with no pull", hits, NODES, ">= 1")


if __name__ == "__main__":
    main()
