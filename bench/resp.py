"""GET and SET of 1 MiB through a worker's Redis listener, against redis-server at its best."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import redis
from blocks_race import BUILD, MIB, Entrant, race, redis_server
from cluster import ROOT, Cluster
from rows import decimal_row, heading

KEYS = 256  # far more than a CPU's cache holds
ROUNDS = int(os.environ.get("RESP_ROUNDS", "9"))
TARGET = ">= 1"


def client_of(server: Entrant) -> redis.Redis:
    return redis.Redis.from_url(server.url.replace("tcp:", "redis:"), password=server.secret)


def with_redis_py(server: Entrant, verb: str) -> float:
    """Requests a second. It uses every key that redis-benchmark may."""
    value = os.urandom(MIB)
    with client_of(server) as client:
        start = time.perf_counter()
        for key in (f"key:{number:012}" for number in range(KEYS)):
            if not (client.set(key, value) if verb == "SET" else client.get(key)):
                raise RuntimeError(f"{verb} failed at {server.url}")
        return KEYS / (time.perf_counter() - start)


def with_redis_benchmark(connections: int, server: Entrant, verb: str) -> float:
    command = f"redis-benchmark -p {urlsplit(server.url).port} -a {server.secret} -t {verb}"
    command += f" -d {MIB} -r {KEYS} -n {2 * KEYS} -c {connections} --csv"
    return float(subprocess.check_output(command.split(), text=True).splitlines()[1].split('"')[3])


def alternate(
    run: Callable[[Entrant, str], float], servers: list[Entrant], verb: str
) -> list[float]:
    rounds = [[run(server, verb) for server in servers] for _ in range(ROUNDS)]
    return [statistics.median(column) * MIB / 1e9 for column in zip(*rounds, strict=True)]


def in_place(connections: int, servers: list[Entrant], verb: str) -> list[float]:
    """Like LMCache's native client, this one copies nothing and has one command under way."""
    return race("put" if verb == "SET" else "get", servers, MIB, connections, ROUNDS, KEYS * MIB)


CLIENTS: dict[str, Callable[[list[Entrant], str], list[float]]] = {
    "redis-py, 1 connection": partial(alternate, with_redis_py),
    "redis-benchmark, 1 connection": partial(alternate, partial(with_redis_benchmark, 1)),
    "redis-benchmark, 8 connections": partial(alternate, partial(with_redis_benchmark, 8)),
    "a client that copies nothing, 1 connection": partial(in_place, 1),
    "a client that copies nothing, 8 connections": partial(in_place, 8),
}


def main() -> None:
    subprocess.run([ROOT / "scripts/setup.sh", "bench"], check=True)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # Redis keeps nothing on disk either.
        cluster = Cluster(BUILD / "kvyard", directory / "cluster", 1, {"KVYARD_DISK_BUDGET": "0"})
        url = stack.enter_context(cluster).node("w1")["resp_url"].replace("redis:", "tcp:")
        servers = [
            Entrant("redis", url, cluster.api_key),
            stack.enter_context(redis_server(directory / "tuned")).tcp,
            stack.enter_context(redis_server(directory / "stock", tuned=False)).tcp,
            stack.enter_context(redis_server(directory / "threaded", io_threads=2)).tcp,
        ]
        version = client_of(servers[1]).info()["redis_version"]
        heading(f"1 MiB values; the peer is Redis {version}")
        for name, measure in CLIENTS.items():
            for verb in ("SET", "GET"):
                entrants = servers if "8 connections" in name else servers[:-1]
                for server in entrants:
                    with_redis_py(server, "SET")
                ours, *peers = measure([each._replace(depth=1) for each in entrants], verb)
                decimal_row(f"{verb}, {name}", ours, max(peers), TARGET, unit="GB/s")
        # A miss and a dropped SET are both faster than the real thing.
        counters = client_of(servers[0]).info()
        if counters["keyspace_misses"] or counters["dropped_sets"]:
            raise RuntimeError("the worker lost values, so these figures do not count")


if __name__ == "__main__":
    main()
