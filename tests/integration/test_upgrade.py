"""A cluster of release 0.1.0 under load, upgraded one process at a time as docs/upgrade.md says."""

import json
import os
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPResponse
from itertools import count, product
from pathlib import Path
from typing import Any
from urllib.request import Request

import pytest
import redis
from cluster import DIRECT, ROOT, wait_for
from rig import Rig, free_ports, refusal
from tiny_model import write_model

RELEASE = ROOT / ".deps/release-0.1.0"
pytestmark = pytest.mark.skipif(not (RELEASE / "prefill").exists(), reason="0.1.0 is not built")

NODES = ("a", "b")
CLIENTS = 3
TOKENS = 24
# Gets a chain of three blocks, puts it if that missed, and prints how many it got.
PYTHON_CLIENT = """
import sys
import kvyard

url, key, model, package = sys.argv[1:]
assert kvyard.__file__.startswith(package)
identity, names = kvyard.Identity(model=model), kvyard.prefixes(range(48), 16)
blocks, got = [bytes([n]) * 5000 for n in range(3)], [bytearray(5000) for _ in range(3)]
with kvyard.Client(url, key, timeout=60) as client:
    count = client.get(identity, names, got).count
    assert got[:count] == blocks[:count]
    assert count == 3 or client.put(identity, names, blocks, durable=True)
print(count)
"""


class Load:
    """Clients behind a load balancer that never retries, so that every failure shows."""

    def __init__(self, urls: list[str], keys: list[str]) -> None:
        self.urls, self.keys = list(urls), keys
        self.lock = threading.Lock()
        self.unanswered: Counter[str] = Counter()
        self.served: list[str] = []
        self.failures: list[str] = []
        self.stopping = False
        self.numbers = count()

    def send(self, url: str, number: int, node: str | None = None) -> HTTPResponse:
        # Prompts share a start that fills several blocks.
        prompt = f"conversation {number % 5} " * 12 + str(number)
        body = {"model": "tiny", "prompt": prompt, "max_tokens": TOKENS, "temperature": 0}
        body |= {"logit_bias": {"97": 100}, "stream": True}
        headers = {"Authorization": f"Bearer {self.keys[number // 2 % len(self.keys)]}"}
        headers |= {"X-Kvyard-Node": node} if node else {}
        request = Request(f"{url}/v1/completions", json.dumps(body).encode(), headers)
        return DIRECT.open(request, timeout=120)

    def receive(self, reply: HTTPResponse) -> str:
        """Checks the whole stream, and returns the node that made it."""
        *events, last = (line[6:].strip() for line in reply if line.startswith(b"data: "))
        assert last == b"[DONE]", last
        assert "".join(json.loads(event)["choices"][0]["text"] for event in events) == "a" * TOKENS
        return reply.headers["X-Kvyard-Node"]

    def ask(self, number: int) -> None:
        with self.lock:
            url = self.urls[number % len(self.urls)]
            self.unanswered[url] += 1
        try:
            reply = self.send(url, number)
        finally:
            with self.lock:
                self.unanswered[url] -= 1
        with reply:
            self.served.append(self.receive(reply))

    def run_client(self) -> None:
        while not self.stopping:
            try:
                self.ask(next(self.numbers))
            except Exception as error:
                detail = error.read() if hasattr(error, "read") else ""
                self.failures.append(f"{error!r} {detail}")
                return

    @contextmanager
    def running(self) -> Iterator[None]:
        with ThreadPoolExecutor(CLIENTS) as pool:
            for _ in range(CLIENTS):
                pool.submit(self.run_client)
            try:
                yield
            finally:
                self.stopping = True
        assert not self.failures

    @contextmanager
    def without(self, url: str) -> Iterator[None]:
        """Takes a frontend out of rotation. The replies that it has begun go on."""
        with self.lock:
            self.urls.remove(url)
        wait_for(lambda: not self.unanswered[url], "requests to be answered", 120)
        yield
        self.urls.append(url)

    def check(self) -> None:
        """Has each frontend ask each node, and lets the clients get further."""
        goal = len(self.served) + 4 * CLIENTS
        for url, node in product(self.urls, NODES):
            with self.send(url, next(self.numbers), node) as reply:
                assert self.receive(reply) == node
        wait_for(lambda: self.failures or len(self.served) >= goal, "the clients", 120)
        assert not self.failures


def is_ready(url: str) -> bool:
    try:
        with DIRECT.open(f"{url}/readyz", timeout=10):
            return True
    except OSError:
        return False


def start_frontend(rig: Rig, address: str) -> subprocess.Popen[bytes]:
    directory = rig.directory / address.replace(":", "-")
    flags = ["--join", rig.cluster.directory / "frontend.join", "--dir", directory]
    process = rig.spawn(rig.cluster.program, "frontend", *flags, "--listen", address)
    wait_for(lambda: is_ready(f"http://{address}"), f"the frontend at {address}", 90)
    return process


def await_replicas(rig: Rig, addresses: list[str]) -> None:
    def is_everywhere(address: str) -> bool:
        (model,) = rig.cluster.report("model", "ls", "--url", f"http://{address}")
        return sorted(r["node"] for r in model["replicas"] if r["phase"] == "ready") == list(NODES)

    wait_for(lambda: all(map(is_everywhere, addresses)), "a replica on each node", 120)


def stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    assert process.wait(120) == 0


def block(rig: Rig, verb: str, node: str, tokens: str, key: str, *flags: str) -> Any:
    url = rig.cluster.node(node)["local_url"]
    place = ["--url", url, "--tokens", tokens]
    return rig.cluster.report("block", verb, *place, *flags, key=key, check=verb == "put")


def check_pulls(rig: Rig, key: str, step: int) -> None:
    for number, (holder, reader) in enumerate([NODES, NODES[::-1]]):
        tokens = f"{step},{number},3"
        block(rig, "put", holder, tokens, key)
        wait_for(
            lambda r=reader, t=tokens: block(rig, "get", r, t, key)["status"] == "HIT", "a pull"
        )


def check_old_workers(rig: Rig, old: tuple[str, ...]) -> None:
    """A request for more than the engine of 0.1.0 gives goes only to the other nodes."""
    listing = rig.cluster.run("model", "ls").stdout
    assert old == tuple(n for n in NODES if f"node {n} runs a kvyard that is too old" in listing)
    fields = {"prompt": "hi", "max_tokens": 1, "n": 2}
    if old == NODES:
        status, error, _ = refusal(rig.ask, "tiny", **fields)
        assert status == 503 and "too old for several choices" in error["message"]
    else:
        assert not {rig.ask("tiny", **fields)["node"] for _ in range(4)} & set(old)


def old_python(url: str, key: str, model: str) -> int:
    package = str(RELEASE / "python")
    command = [sys.executable, "-B", "-c", PYTHON_CLIENT, url, key, model, package]
    return int(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": package}))


def old_library(url: str, key: str) -> str:
    variables = {"LD_LIBRARY_PATH": str(RELEASE), "KVYARD_API_KEY": key}
    return subprocess.check_output([RELEASE / "prefill", url], env=variables, text=True)


def resp(rig: Rig, key: str) -> redis.Redis:
    return redis.Redis.from_url(rig.cluster.node("a")["resp_url"], password=key)


def records(rig: Rig) -> dict[str, dict[str, Any]]:
    """By name, without what changes by itself."""
    passing = {"model": {"replicas"}, "tenant": set()}
    listed = {
        kind: {
            item["name"]: {field: item[field] for field in item.keys() - fields}
            for item in rig.cluster.report(kind, "ls")
        }
        for kind, fields in passing.items()
    }
    nodes = rig.cluster.report("node", "ls")
    return listed | {"node": {node["name"]: {"labels": sorted(node["labels"])} for node in nodes}}


def check_old_workers_get_no_model_that_needs_more(rig: Rig, model: Path) -> None:
    rig.cluster.run("model", "add", "newer", model, "--cache-type=q8_0", "--min-replicas=1")
    why = "too old for --cache-type"
    wait_for(lambda: why in rig.cluster.run("model", "ls").stdout, "model ls to say why")
    status, error, _ = refusal(rig.ask, "newer", prompt="a")
    assert status == 503 and why in error["message"]
    assert rig.replicas("newer") == []
    rig.cluster.run("model", "rm", "newer")


def check_old_clients(rig: Rig, model: Path) -> None:
    """Every command of 0.1.0 that talks to a cluster, its library and its Python package."""
    cluster = rig.cluster
    cluster.program = RELEASE / "kvyard"
    key = cluster.report("tenant", "add", "old")["api_key"]
    cluster.run("tenant", "set", "old", "--max-pins=99")
    assert records(rig)["tenant"]["old"]["max_pins"] == 99
    for link, reused in [("local_url", 0), ("data_url", 4)]:
        url = cluster.node("a")[link]
        assert old_library(url, key).startswith(f"reused {reused} of 4")
        assert [old_python(url, key, link) for _ in range(2)] == [0, 3]
    check_pulls(rig, key, 9)
    sizes = ["--size=4KiB", "--working-set=1MiB"]
    assert cluster.report("bench", "blocks", "--url", url, *sizes, key=key)["get_gbps"] > 0
    cluster.run("tenant", "purge", "old")
    assert block(rig, "lookup", "a", "9,0,3", key)["status"] == "MISS_ABSENT"
    key = cluster.report("tenant", "rotate", "old")["api_key"]

    cluster.run("model", "add", "second", model, "--threads=1", "--context=256")
    cluster.run("model", "set", "second", "--max-replicas=1")
    cluster.run("model", "load", "second", "--node=b")
    assert rig.ask("second", key, prompt="a", max_tokens=1)["node"] == "b"
    assert cluster.run("model", "logs", "second").stdout
    cluster.run("model", "unload", "second")
    cluster.run("model", "rm", "second")
    cluster.run("tenant", "rm", "old")

    cluster.run("node", "add", "c", "--output", rig.directory / "c.join")
    cluster.run("node", "rm", "c")
    cluster.run("model", "set", "tiny", "--min-replicas=1")
    for verb, state in [("drain", "draining"), ("resume", "ready")]:
        cluster.run("node", verb, "a")
        assert cluster.node("a")["state"] == state
    assert "tiny" in cluster.run("status").stdout
    cluster.exports["KVYARD_ADMIN_KEY"] = cluster.report("admin", "rotate")["admin_key"]
    assert rig.names() == list(NODES)


def test_a_rolling_upgrade_fails_no_request_and_loses_nothing(
    rig: Rig, kvyard: Path, needs_engine: None, tmp_path: Path
) -> None:
    nats, *addresses = (f"127.0.0.1:{port}" for port in free_ports(3))
    rig.build = RELEASE
    cluster = rig.init("--nats", nats, "--frontend", addresses[0])
    del cluster.settings["KVYARD_ENGINE"]
    frontends = {addresses[0]: rig.extra[-1], addresses[1]: start_frontend(rig, addresses[1])}
    cluster.settings["KVYARD_RESP_LISTEN"] = "127.0.0.1:0"
    workers = [rig.enlist(node, "--label=site=lab") for node in NODES]

    model = write_model(tmp_path / "tiny.gguf")
    cluster.run("model", "add", "tiny", model, "--threads=1", "--context=512", "--min-replicas=2")
    limits = ["--max-bytes=64MiB", "--max-pins=500", "--max-requests=77", "--model=tiny"]
    acme = cluster.report("tenant", "add", "acme", *limits)["api_key"]
    await_replicas(rig, addresses)
    stored = {
        (node, tokens): block(rig, "put", node, tokens, acme, *flags)["generation"]
        for number, node in enumerate(NODES)
        for tokens, flags in [(f"{number},1", ["--durable"]), (f"{number},2", [])]
    }
    assert old_python(cluster.node("a")["local_url"], acme, "kept") == 0
    assert old_library(cluster.node("a")["local_url"], acme).startswith("reused 0 of 4")
    with resp(rig, acme) as client:
        client.set("kept", "value")
    # One block of the command on each node, the library's four, and the Redis value.
    cached = len(NODES) + 4 + 1
    wait_for(lambda: len(list(tmp_path.glob("*/blocks/*/*.cached"))) == cached, "writeback")
    before = records(rig)

    load = Load([f"http://{address}" for address in addresses], [cluster.api_key, acme])
    with load.running():
        load.check()
        cluster.program = kvyard
        assert "upgrade it" in cluster.run("export", check=False).stderr
        for address, frontend in frontends.items():
            with load.without(f"http://{address}"):
                stop(frontend)
                start_frontend(rig, address)
            load.check()

        # A new frontend's change must reach the workers of either version.
        late = cluster.report("tenant", "add", "late")["api_key"]
        # A worker of 0.1.0 serves a named key's requests, but opens no block to it.
        load.keys.append(named := cluster.report("tenant", "key", "add", "acme", "k")["api_key"])
        load.check()
        assert block(rig, "lookup", "a", "0,1", named)["status"] == "UNAUTHORIZED"
        check_old_workers_get_no_model_that_needs_more(rig, model)
        for number, (join, worker) in enumerate(workers):
            check_old_workers(rig, NODES[number:])
            stop(worker)
            rig.join(join)
            await_replicas(rig, addresses)
            load.check()
            check_pulls(rig, late, number)

    after = records(rig)
    del after["tenant"]["late"]
    for kind, items in before.items():
        assert after[kind].keys() == items.keys()
        for name, fields in items.items():
            assert {field: after[kind][name][field] for field in fields} == fields
    assert old_python(cluster.node("a")["local_url"], acme, "kept") == 3
    assert old_library(cluster.node("a")["local_url"], acme).startswith("reused 4 of 4")
    with resp(rig, acme) as client:
        assert client.get("kept") == b"value"
    for (node, tokens), generation in stored.items():
        # With a generation, no peer's copy will do.
        assert (
            block(rig, "get", node, tokens, named, f"--generation={generation}")["status"] == "HIT"
        )
    for node in NODES:
        staging = cluster.node(node)["staging"]
        assert staging["from_nats"] + staging["from_frontend"] + staging["from_peers"] == 0
    check_old_clients(rig, model)
