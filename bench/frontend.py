"""What the path through a frontend and a worker costs, before an engine that does nothing."""

import json
import re
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from cluster import ROOT, Cluster
from processes import nginx
from rows import row

ROUNDS = 5
CONNECTIONS = 32
LARGE_SENDERS = 16
PATH = "/v1/completions"
SMALL = {"model": "m", "prompt": "ten bytes."}
REPLY = {"choices": [{"text": "x"}], "usage": {"prompt_tokens": 3, "completion_tokens": 1}}


@contextmanager
def web_server(
    directory: Path, location: str, upstream: str = "", workers: str = "1"
) -> Iterator[str]:
    http = f"access_log off; client_max_body_size 0; keepalive_requests 1000000; {upstream}"
    server = f"location / {{ {location} }}"
    with nginx(directory, f"worker_processes {workers};", http, server) as port:
        yield f"http://127.0.0.1:{port}"


def requests_per_second(url: str, script: Path) -> float:
    flags = f"-t1 -c{CONNECTIONS} -d3s".split()
    output = subprocess.check_output(["wrk", *flags, "-s", script, url + PATH], text=True)
    rate = re.search(r"Requests/sec:\s*(\S+)", output)
    if not rate or "Non-2xx" in output or "Socket errors" in output:
        raise RuntimeError(output)
    return float(rate[1])


def measure_rate(cluster: Cluster, engine: str, directory: Path) -> None:
    script = directory / "post.lua"
    script.write_text(
        f"wrk.method = 'POST'\nwrk.body = '{json.dumps(SMALL)}'\n"
        f"wrk.headers['Authorization'] = 'Bearer {cluster.api_key}'\n"
    )
    upstream = f"upstream engine {{ server {engine.removeprefix('http://')}; keepalive 64; }}"
    location = 'proxy_pass http://engine; proxy_http_version 1.1; proxy_set_header Connection "";'
    with web_server(directory / "proxy", location, upstream, "auto") as proxy:
        rounds = [
            [requests_per_second(url, script) / 1000 for url in (cluster.url, proxy)]
            for _ in range(ROUNDS)
        ]
    ours, peer = (statistics.median(side) for side in zip(*rounds, strict=True))
    row(f"requests a ms on {CONNECTIONS} connections, to nginx as a proxy", ours, peer, ">= 0.25")


def time_small(cluster: Cluster) -> list[float]:
    times = []
    for _ in range(100):
        start = time.monotonic()
        with cluster.post(PATH, SMALL) as reply:
            reply.read()
        times.append(1000 * (time.monotonic() - start))
        time.sleep(0.05)
    return times


def measure_beside_large(cluster: Cluster) -> None:
    """Batches of token ids, since many small values are the slowest JSON to parse."""
    key = cluster.report("tenant", "add", "loud")["api_key"]
    batch = {"model": "m", "input": [[12345] * 1000] * 1750}
    body = json.dumps(batch, separators=(",", ":")).encode()
    done = threading.Event()

    def send_large() -> None:
        while not done.is_set():
            with cluster.post("/v1/embeddings", body, key) as reply:
                reply.read()

    with ThreadPoolExecutor(LARGE_SENDERS) as pool:
        senders = [pool.submit(send_large) for _ in range(LARGE_SENDERS)]
        try:
            time.sleep(1)
            times = time_small(cluster)
        finally:
            done.set()
        for sender in senders:
            sender.result()
    name = f"ms for 10 bytes beside {LARGE_SENDERS} bodies of {len(body) >> 20} MiB"
    row(f"{name}, median", statistics.median(times), 20, "<= 1")
    row(f"{name}, slowest of 100", max(times), 20)


def main() -> None:
    subprocess.run([ROOT / "scripts/setup.sh", "bench"], check=True)
    answer = f"default_type application/json; return 200 '{json.dumps(REPLY)}';"
    with (
        tempfile.TemporaryDirectory() as scratch,
        web_server(Path(scratch) / "engine", answer) as engine,
        Cluster(ROOT / "build/kvyard", Path(scratch) / "up", 1) as cluster,
    ):
        cluster.run("model", "add", "m", "--url", engine, "--stateless")
        cluster.run("model", "load", "m")
        measure_rate(cluster, engine, Path(scratch))
        measure_beside_large(cluster)


if __name__ == "__main__":
    main()
