"""The cache outlives its node: handovers, second copies and the last writes of a clean stop."""

import json
import random
import signal
from contextlib import closing
from pathlib import Path

import pytest
import redis
from cluster import wait_for
from engine_rig import add, noise
from link_reference import Link, prefix_of
from models import write_architecture
from test_metrics import Scrape

KIB = 1 << 10
# A stop that waits in vain then fails its test, which needs no stopwatch.
PATIENT = {"drain_timeout": "1h", "resp_listen": "127.0.0.1:0"}


def client(cluster, node):
    url = cluster.node(node)["resp_url"]
    return redis.from_url(url, password=cluster.api_key, socket_timeout=60)


def values(prefix, count, size):
    return {f"{prefix}{n}": random.Random(f"{prefix}{n}").randbytes(size) for n in range(count)}


def link(cluster, node, key=None):
    return closing(Link(cluster.node(node)["data_url"], key or cluster.api_key, {}))


def prefix(name):
    return prefix_of(name.encode())


def put(cluster, node, given, key=None):
    with link(cluster, node, key) as blocks:
        for name, payload in given.items():
            blocks.put(prefix(name), payload)


def holds(cluster, node, given):
    with link(cluster, node) as blocks:
        return all(blocks.get(prefix(name)) == payload for name, payload in given.items())


def await_exit(pid):
    wait_for(lambda: not Path(f"/proc/{pid}").exists(), "the worker to stop", 60)


def stop(rig, name):
    pid = rig.member_pid(name)
    rig.signal(name, signal.SIGTERM)
    await_exit(pid)


def complete(cluster, model, prompt, node=None):
    """The node, the cached tokens and the text."""
    body = {"model": model, "prompt": prompt, "temperature": 0, "max_tokens": 4}
    with cluster.post("/v1/completions", body, node=node) as response:
        reply = json.load(response)
    cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    return response.headers["X-Kvyard-Node"], cached, reply["choices"][0]["text"]


@pytest.mark.usefixtures("needs_engine")
def test_sigterm_moves_whole_conversations_with_snapshots_and_requests_follow(rig, tmp_path):
    cluster = rig.cluster = rig.up(workers=3, **PATIENT)
    rig.kill("w1")
    worker = rig.restart("w1", "--data-listen", "none")
    add(cluster, "m", write_architecture(tmp_path / "m.gguf", "qwen35"), "--min-replicas", "3")
    wait_for(lambda: len(rig.nodes_of()) == 3, "the replicas", 90)
    prompts = [noise(2000, f"conversation {n}") for n in range(4)]
    answers = [complete(cluster, "m", prompt, "w1")[2] for prompt in prompts]
    worker.terminate()
    assert worker.wait(60) == 0

    again = [complete(cluster, "m", prompt) for prompt in prompts]
    assert [reply[1:] for reply in again] == [(1984, answer) for answer in answers]
    assert {reply[0] for reply in again} == {"w2", "w3"}
    scrape = Scrape(cluster)
    assert scrape("copied_bytes_total", reason="handover") > 0
    assert scrape("block_hits_total", tier="peer") == 0 < scrape("block_hits_total", tier="ram")


def test_a_drain_hands_over_what_tenants_allow_from_ram_and_disk_and_says_so(rig, tmp_path):
    cluster = rig.start(workers=2, ram_budget="1MiB", **PATIENT)
    cluster.run("node", "set", "w1", "--label", "site=a")
    bound = cluster.report("tenant", "add", "bound", "--selector", "site=a")["api_key"]
    purged = cluster.report("tenant", "add", "purged")["api_key"]
    given = values("v", 24, 60 * KIB)
    for count in 12, 24:
        put(cluster, "w1", dict(list(given.items())[count - 12 : count]))
        wait_for(lambda n=count: cluster.node("w1")["disk_bytes"] > (n - 3) * 60 * KIB, "it")
    for key in bound, purged:
        put(cluster, "w1", values("t", 3, KIB), key)
    cluster.run("tenant", "purge", "purged")
    path = tmp_path / "block"
    path.write_text("a client's block")
    block = ["--tokens", "1,2", "--file", path]
    cluster.run("block", "put", "--url", cluster.node("w1")["local_url"], *block)

    said = cluster.run("node", "drain", "w1").stdout
    assert "Other nodes hold 25 of its 28 blocks (1.4 MiB of 1.4 MiB)" in said
    assert "It handed 1.4 MiB to w2" in said and "selector allows no other node" in said
    second = cluster.report("node", "drain", "w1")["handover"]
    assert (second["handed_blocks"], second["copied_bytes"], second["nodes"]) == (25, 0, [])

    rig.kill("w1")
    wait_for(lambda: cluster.node("w2")["blocks"] == 25, "w2 to count them")
    assert holds(cluster, "w2", given)
    path.unlink()
    cluster.run("block", "get", "--url", cluster.node("w2")["local_url"], *block)
    assert path.read_text() == "a client's block"


def test_a_small_peer_gets_the_most_valuable_blocks_and_keeps_them_through_the_stop(rig):
    cluster = rig.start(workers=2, disk_budget="0", **PATIENT)
    rig.reconfigure("w2", "--ram-budget", "1MiB")
    used = values("used", 10, 30 * KIB)
    put(cluster, "w1", used)
    for turn in range(5):
        put(cluster, "w1", values(f"once{turn}-", 20, 30 * KIB))
        assert holds(cluster, "w1", used)
    handover = cluster.report("node", "drain", "w1")["handover"]
    assert (handover["blocks"], handover["handed_blocks"]) == (110, 32)
    assert handover["shortfall"] == "the other nodes have no room left"
    stop(rig, "w1")
    assert holds(cluster, "w2", used)


def test_a_peer_takes_no_redis_value_half_a_quota_and_the_rest_after_too_large_a_block(rig):
    cluster = rig.start(workers=2, **PATIENT)
    rig.reconfigure("w2", "--ram-budget", "1MiB")
    put(cluster, "w1", values("small", 3, KIB) | values("large", 1, 1100 * KIB))
    client(cluster, "w1").set("key", "value")
    handover = cluster.report("node", "drain", "w1")["handover"]
    assert handover["handed_blocks"] == 3 and "refused a block: NO_SPACE" in handover["shortfall"]
    assert handover["blocks"] == 4

    # The second drain must remember what the first has sent.
    cluster.run("tenant", "purge", "default")
    cluster.run("node", "resume", "w1")
    key = cluster.report("tenant", "add", "capped", "--max-bytes", "64KiB")["api_key"]
    put(cluster, "w1", values("t", 12, KIB), key)
    for _ in range(2):
        handover = cluster.report("node", "drain", "w1")["handover"]
        assert (handover["blocks"], handover["handed_blocks"]) == (12, 8)
    assert handover["shortfall"] == "the other nodes have no room left for their tenant"


def test_a_receiver_that_freezes_is_passed_over(rig):
    cluster = rig.start(workers=3, **PATIENT)
    cluster.run("node", "set", "w1", "--label", "site=a")
    cluster.run("node", "set", "w2", "--label", "site=a")
    put(cluster, "w1", {"key": b"value"})
    rig.signal("w2", signal.SIGSTOP)
    stop(rig, "w1")
    assert holds(cluster, "w3", {"key": b"value"})


def test_blocks_that_come_while_a_request_finishes_are_handed_over_too(rig):
    cluster = rig.start(workers=2, **PATIENT)
    rig.add()
    pid = rig.member_pid("w1")
    put(cluster, "w1", {"early": b"1"})
    with cluster.post("/v1/completions", {"model": "m", "stream": True}, node="w1"):
        rig.signal("w1", signal.SIGTERM)
        wait_for(lambda: cluster.node("w2")["blocks"] == 1, "the first round")
        put(cluster, "w1", {"late": b"2"})
    await_exit(pid)
    assert holds(cluster, "w2", {"early": b"1", "late": b"2"})


def test_a_stop_waits_for_no_peer_or_frontend_that_is_not_there(rig):
    cluster = rig.start(workers=3, **PATIENT)
    rig.kill("w3")
    quiet = rig.restart("w3", "--no-handover")
    for node in "w2", "w3":
        put(cluster, node, {node: b"value"})
    quiet.terminate()
    assert quiet.wait(60) == 0 and "peers hold" not in cluster.log()
    rig.kill("w1")
    stop(rig, "w2")
    assert "peers hold 0 of this node's 1 blocks" in cluster.log()

    worker = rig.restart("w2")
    rig.kill("frontend")
    worker.terminate()
    assert worker.wait(60) == 0 and "no frontend can be reached" in cluster.log()


def test_a_whole_cluster_that_stops_writes_every_block_to_disk(rig):
    cluster = rig.start(workers=2, **PATIENT)
    given = values("v", 20_000, 100)
    pipeline = client(cluster, "w1").pipeline(transaction=False)
    for key, value in given.items():
        pipeline.set(key, value)
    pipeline.execute()
    cluster.stop()
    assert cluster.start().node("w1")["blocks"] == len(given)


@pytest.mark.usefixtures("needs_engine")
def test_an_often_hit_prefix_survives_a_kill_and_second_copies_keep_to_their_share(rig, tmp_path):
    cluster = rig.cluster = rig.up(workers=2, second_copy_percent=10, **PATIENT)
    add(cluster, "m", write_architecture(tmp_path / "m.gguf", "llama"))
    value = client(cluster, "w1")
    value.set("key", "value")
    hot, rare = noise(640, "hot"), noise(640, "rare")
    for turn in range(7):
        assert value.get("key")
        complete(cluster, "m", f"{hot}{turn}", "w1")
    for turn in range(2):
        complete(cluster, "m", f"{rare}{turn}", "w1")
    wait_for(lambda: cluster.node("w2")["blocks"] >= 10, "the second copy")
    size = Scrape(cluster)("second_copy_bytes", node="w2")
    assert size > 0
    rig.kill("w1")
    assert [complete(cluster, "m", f"{text}?", "w2")[1] for text in (hot, rare)] == [640, 0]
    assert client(cluster, "w2").get("key") is None

    # A share of about half that prefix.
    budget = max(int(size) * 5, 1024 * KIB)
    percent = int(size * 50 // budget)
    flags = ["--dir", tmp_path / "small", "--disk-budget", "0", "--ram-budget", str(budget)]
    rig.restart("w1", *flags, "--second-copy-percent", str(percent))

    def copied():
        complete(cluster, "m", f"{hot}?", "w2")
        return cluster.node("w1")["ram_bytes"]

    assert wait_for(copied, "a second copy on the new node", 60) <= budget * percent / 100
