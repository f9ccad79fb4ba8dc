"""The two sides of the serving benchmark, kvyard and a llama-server asked directly."""

import json
import os
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.client import HTTPResponse
from pathlib import Path
from typing import Any, NamedTuple

from cluster import DIRECT, ROOT, Cluster, free_port, wait_for
from demo import events
from processes import running

BUILD = ROOT / os.environ.get("BENCH_BUILD", "build")
ENGINE = BUILD / "kvyard-engine-llama"
QUICK = bool(os.environ.get("QUICK"))
THREADS = str(min(len(os.sched_getaffinity(0)), 8))
SLOTS = 4
REPLY = 128
MIB = 2**20
LAYOUTS = {"separate KV": "--no-kv-unified", "unified KV": "--kv-unified"}


class Ours:
    name = "kvyard"

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def post(
        self, path: str, body: dict[str, Any], node: str = "w1", slot: int = 0
    ) -> HTTPResponse:
        return self.cluster.post(path, body | {"model": "bench"}, node=node)

    def replica(self) -> Any:
        (model,) = self.cluster.report("model", "ls")
        return next(replica for replica in model["replicas"] if replica["node"] == "w1")

    def adapter_bytes(self) -> int:
        """With the memory that it shares with the hook."""
        return resident(self.replica()["pid"], "RssAnon", "RssShmem")

    def engine_bytes(self) -> int:
        """Of the adapter and its llama-server, with what they share counted once."""
        adapter = self.replica()["pid"]
        lists = Path(f"/proc/{adapter}/task").glob("*/children")
        (server,) = (int(pid) for path in lists for pid in path.read_text().split())
        return resident(adapter, "VmRSS") + resident(server, "RssAnon", "RssFile")


class Peer:
    def __init__(self, name: str, port: int) -> None:
        self.name = name
        self.url = f"http://127.0.0.1:{port}"

    def post(
        self, path: str, body: dict[str, Any], node: str = "w1", slot: int = 0
    ) -> HTTPResponse:
        data = json.dumps(body | {"id_slot": slot}).encode()
        response: HTTPResponse = DIRECT.open(
            urllib.request.Request(self.url + path, data), None, 600
        )
        return response

    def tokenize(self, text: str) -> list[int]:
        with self.post("/tokenize", {"content": text}) as response:
            return list(json.load(response)["tokens"])

    def copy_first_slot(self) -> None:
        """Spares the run a prefill in each of the other slots."""
        self.post("/slots/0?action=save", {"filename": "prefix"}).close()
        for slot in range(1, SLOTS):
            self.post(f"/slots/{slot}?action=restore", {"filename": "prefix"}, slot=slot).close()

    def is_ready(self) -> bool:
        try:
            DIRECT.open(f"{self.url}/health", timeout=5).close()
        except OSError:
            return False
        return True


Side = Ours | Peer


class Reply(NamedTuple):
    """Times are on the monotonic clock."""

    text: str
    start: float
    tokens: list[float]
    end: float
    cached: int


def resident(pid: int, *fields: str) -> int:
    lines = (line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return sum(int(line[1].split()[0]) * 1024 for line in lines if line[0] in fields)


def server_listing() -> tuple[str, str]:
    """The path and the build of the llama-server that the engine runs."""
    listing = subprocess.check_output([ENGINE, "--devices"], text=True)
    words = listing.splitlines()[0].removeprefix("server ").split(" ")
    paths = (" ".join(words[:count]) for count in range(1, len(words)))  # it may have spaces
    path = next(path for path in paths if os.path.isfile(path))
    return path, " ".join(words).removeprefix(path).strip()


@contextmanager
def kvyard(model: Path, context: int, workers: int) -> Iterator[Ours]:
    """A fresh cluster, with the model on every worker."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        Cluster(BUILD / "kvyard", Path(scratch) / "up", workers) as cluster,
    ):
        sizes = ["--threads", THREADS, "--slots", str(SLOTS), "--context", str(context)]
        cluster.run("model", "add", "bench", model, *sizes)
        for node in cluster.report("node", "ls"):
            cluster.run("model", "load", "bench", "--node", node["name"])
        yield Ours(cluster)


@contextmanager
def llama_servers(model: Path, context: int, *extra: str) -> Iterator[list[Peer]]:
    """One for each layout of the KV cache."""
    program, _ = server_listing()
    flags = (
        f"--host 127.0.0.1 -t {THREADS} -np {SLOTS} -c {SLOTS * context} --offline --log-disable"
    )
    peers = []
    with ExitStack() as stack:
        for name, layout in LAYOUTS.items():
            port, scratch = free_port(), stack.enter_context(tempfile.TemporaryDirectory())
            own = ["-m", str(model), "--port", str(port), "--slot-save-path", scratch, layout]
            command = [program, *own, *flags.split(), *extra]
            stack.enter_context(running(command, stderr=subprocess.DEVNULL))
            peers.append(Peer(name, port))
            wait_for(peers[-1].is_ready, "llama-server", 300)
        yield peers


def streamed(prompt: str | list[int], count: int) -> dict[str, Any]:
    return {
        "prompt": prompt,
        "max_tokens": count,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def complete(side: Side, body: dict[str, Any], node: str = "w1", slot: int = 0) -> Reply:
    """Fails unless the reply has its full length, and an event for each token."""
    pieces, times = [], []
    start = time.monotonic()
    with side.post("/v1/completions", body, node, slot) as response:
        for event in events(response):
            if event["choices"] and event["choices"][0]["text"]:
                times.append(time.monotonic())
                pieces.append(event["choices"][0]["text"])
        end = time.monotonic()
    if len(times) != body["max_tokens"]:
        raise RuntimeError(f"{side.name} sent {len(times)} tokens of {body['max_tokens']}")
    cached = event["usage"]["prompt_tokens_details"]["cached_tokens"]
    return Reply("".join(pieces), start, times, end, cached)


def settle() -> None:
    """Lets threads stop spinning and blocks reach the disk, before the next run is timed."""
    time.sleep(0.2)
