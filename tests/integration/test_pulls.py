"""When a worker pulls, and how it reaches a holder that has no inbound port."""

import json
import random
import socket
import string
import threading
import time
from contextlib import contextmanager, suppress

import pytest
from cluster import wait_for
from rig import free_ports
from tiny_model import write_model


def block(cluster, verb, node, path, tokens="1,2,3", key=None):
    url = cluster.node(node)["local_url"]
    flags = ["--url", url, "--tokens", tokens, "--file", path]
    return cluster.report("block", verb, *flags, check=False, key=key)["status"]


@pytest.fixture
def payload(tmp_path):
    path = tmp_path / "payload"
    path.write_bytes(random.Random(1).randbytes(5 << 20))
    return path


@pytest.mark.parametrize("port", ["none", "silent"])
def test_a_relayed_block_far_above_max_payload_comes_whole(rig, payload, tmp_path, port):
    cluster = rig.start(workers=2, encryption="always" if port == "none" else "auto")
    with socket.create_server(("127.0.0.1", 0)) as dead_end:
        advertised = ["--data-advertise", f"127.0.0.1:{dead_end.getsockname()[1]}"]
        rig.reconfigure("w1", *(["--data-listen", "none"] if port == "none" else advertised))
        other = cluster.report("tenant", "add", "other")["api_key"]
        assert block(cluster, "put", "w1", payload) == "OK"
        assert block(cluster, "get", "w2", tmp_path / "theirs", key=other) == "MISS_ABSENT"
        assert block(cluster, "get", "w2", tmp_path / "got") == "HIT"
    assert (tmp_path / "got").read_bytes() == payload.read_bytes()


def test_a_draining_node_gives_blocks_through_the_relay_and_a_removed_one_none(rig, tmp_path):
    cluster = rig.start(workers=2)
    rig.reconfigure("w1", "--data-listen", "none")
    path, closed = tmp_path / "block", cluster.node("w1")["local_url"]
    path.write_text("payload")
    cluster.run("node", "drain", "w1")  # first, or it would hand the blocks over
    for node, tokens in ("w1", "1"), ("w1", "2"), ("w2", "3"):
        assert block(cluster, "put", node, path, tokens) == "OK"
    assert block(cluster, "get", "w2", path, "1") == "HIT"
    cluster.run("node", "rm", "w1")
    assert block(cluster, "get", "w2", path, "2") == "MISS_ABSENT"
    theirs = cluster.report("block", "get", "--url", closed, "--tokens", "3", check=False)
    assert theirs["status"].startswith("MISS")


@contextmanager
def slow_link(port):
    """Forwards to a port at 100 kB a second. Yields its own address."""

    def copy(source, sink):
        with suppress(OSError), sink:
            while data := source.recv(2000):
                sink.sendall(data)
                time.sleep(len(data) / 100_000)

    def serve():
        with suppress(OSError):
            while near := listener.accept()[0]:
                far = socket.create_connection(("127.0.0.1", port))
                for ends in (near, far), (far, near):
                    threading.Thread(target=copy, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


def test_an_engine_gets_a_peers_block_only_when_the_link_beats_its_prefill(rig, tmp_path):
    cluster = rig.start(workers=2)
    rig.add()
    rig.ask(node="w2")
    url, (port,) = cluster.node("w2")["local_url"], free_ports(1)
    large, small = tmp_path / "large", tmp_path / "small"
    large.write_bytes(bytes(220_000))
    small.write_bytes(bytes(10_000))

    def look_up_as_an_engine(tokens, tokens_per_second):
        rig.report_speed("w2", tokens_per_second, block_bytes=10_000)
        command = [str(cluster.program), "block", "lookup", "--url", url, "--tokens", tokens]
        body = {"model": "m", "run": [*command, "--json"], "prefill": "9 0 1 1 1 1 0 MISS_ABSENT"}
        with cluster.post("/v1/completions", body, node="w2") as reply:
            status = json.loads(json.load(reply)["output"])["status"]
        assert ('cache;desc="slow_link"' in reply.headers["Server-Timing"]) == (status != "HIT")
        return status

    with slow_link(port) as address:
        rig.reconfigure("w1", "--data-listen", f"127.0.0.1:{port}", "--data-advertise", address)
        for tokens, path in ("1", large), ("2", small), ("3", small):
            assert block(cluster, "put", "w1", path, tokens) == "OK"
        wait_for(lambda: block(cluster, "get", "w2", large, "1") == "HIT", "a measurement")
        assert look_up_as_an_engine("2", 64_000) == "MISS_ABSENT"
        assert look_up_as_an_engine("2", 1) == "HIT"
        rig.report_speed("w2", 64_000, block_bytes=10_000)
        assert block(cluster, "get", "w2", small, "3") == "HIT"


def test_an_engine_continues_a_relayed_prefix_as_a_cold_run_would(
    needs_engine, rig, build, tmp_path
):
    cluster = rig.start(workers=2, engine=build / "kvyard-engine-llama")
    rig.reconfigure("w1", "--data-listen", "none")
    cluster.run("model", "add", "m", write_model(tmp_path / "tiny.gguf"), "--threads", "1")
    prompt = "".join(random.Random(1).choices(string.ascii_letters, k=300))

    def ask(node, **fields):
        body = {"model": "m", "prompt": prompt, "temperature": 0, "max_tokens": 16} | fields
        with cluster.post("/v1/completions", body, node=node) as response:
            reply = json.load(response)
        return reply["choices"][0]["text"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    cold, _ = ask("w2", cache_prompt=False)
    assert ask("w1") == (cold, 0)
    # The short last block takes a second pull, which is skipped if the first found the relay slow.
    assert ask("w2") in [(cold, 256), (cold, len(prompt) - 1)]
