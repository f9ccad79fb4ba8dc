"""The direct link against Redis, a bare socket that computes CRC32C, and fio.

Checksums and authentication are on. TMPDIR chooses the disk. BLOCKS_ONLY="get put tls lookup disk",
or part of that, chooses measures, and BLOCKS_TARGETS=1 leaves out the sizes that have no target.
"""

import json
import os
import statistics
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, NamedTuple

from blocks_race import (
    BUILD,
    DEPTHS,
    KIB,
    MIB,
    ROUNDS,
    WORKING_SET,
    Entrant,
    Redis,
    race,
    redis_server,
)
from cluster import ROOT, Cluster, wait_for
from rows import decimal_row, heading

DISK_SET = 256 * MIB
CONNECTIONS = (1, 8)


class Peers(NamedTuple):
    tuned: Redis
    threaded: Redis  # only several connections can gain from it
    stock: Redis  # only puts can gain from it


def worker(cluster: Cluster, url: str) -> Entrant:
    ca = cluster.exports.get("KVYARD_CA", "")
    return Entrant("kvyard", cluster.node("w1")[url], cluster.api_key, ca)


class Case(NamedTuple):
    size: int
    connections: int

    def race(self, measure: str, *sides: list[Entrant]) -> list[float]:
        """The best median of each side."""
        rounds = ROUNDS if self.size == MIB else 3
        total = max(WORKING_SET, self.size * DEPTHS[self.size] * self.connections)
        entrants = [entrant for side in sides for entrant in side]
        medians = iter(race(measure, entrants, *self, rounds, total))
        return [max((next(medians) for _ in side), default=0) for side in sides]

    def best(self, peers: Peers, link: Literal["tcp", "tls"]) -> list[Entrant]:
        servers = [peers.tuned] + [peers.threaded] * (self.connections > 1)
        return [getattr(server, link) for server in servers]

    def unpipelined(self, peers: Peers) -> list[Entrant]:
        """One value at a time keeps Redis's buffers in the CPU's cache."""
        return [peers.tuned.tcp._replace(depth=1)] * (self.size == MIB)

    def row(self, name: str, ours: float, peer: float, target: float = 0) -> None:
        size = f"{self.size // MIB} MiB" if self.size >= MIB else f"{self.size // KIB} KiB"
        bound = f">= {target:g}" if target and self.size == MIB else ""
        if peer:
            decimal_row(f"{name}: {size} x {self.connections}", ours, peer, bound, unit="GB/s")


CASES = [Case(size, connections) for size in DEPTHS for connections in CONNECTIONS]


def measure_gets(cluster: Cluster, peers: Peers) -> None:
    ours = [[worker(cluster, "local_url")], [worker(cluster, "data_url")], [Entrant("bare")]]
    for case in CASES:
        theirs = [[peers.tuned.unix], case.best(peers, "tcp"), case.unpipelined(peers)]
        shared, tcp, bare, local, redis, unpipelined = case.race("get", *ours, *theirs)
        case.row(
            "get, shared memory, against Redis on its best socket", shared, max(local, redis), 3
        )
        case.row("get, TCP, against Redis", tcp, redis, 1.2)
        case.row("get, TCP, against a bare socket", tcp, bare, 0.9)
        case.row("get, TCP, against Redis unpipelined", tcp, unpipelined)


def measure_puts(cluster: Cluster, peers: Peers) -> None:
    ours = [[worker(cluster, "data_url")], [Entrant("bare")]]
    for case in CASES:
        theirs = [case.best(peers, "tcp"), [peers.stock.tcp], case.unpipelined(peers)]
        tcp, bare, redis, stock, unpipelined = case.race("put", *ours, *theirs)
        case.row("put, TCP, against Redis", tcp, max(redis, stock))
        case.row("put, TCP, against Redis with its stock allocator", tcp, stock)
        case.row("put, TCP, against a bare socket", tcp, bare, 0.9)
        case.row("put, TCP, against Redis unpipelined", tcp, unpipelined)


def measure_tls(cluster: Cluster, peers: Peers) -> None:
    for case in CASES:
        ours, redis = case.race("get", [worker(cluster, "data_url")], case.best(peers, "tls"))
        case.row("get, TLS, against Redis", ours, redis, 1.2)


def measure_lookups(cluster: Cluster, peers: Peers) -> None:
    ours, redis = worker(cluster, "data_url"), peers.tuned
    mine, peer = race("lookup", [ours, redis.tcp], total=MIB)
    decimal_row(
        "lookup of 512 blocks, TCP, against pipelined EXISTS", mine, peer, "<= 1", unit="us"
    )
    other = ours._replace(secret=cluster.report("tenant", "add", "streamer")["api_key"])
    entrants = [entrant._replace(depth=1) for entrant in (ours, other, redis.tcp, redis.tcp)]
    # With two streams, one shares the lookup's thread on a worker that has two.
    mine, peer = race("busy", entrants, 32 * MIB, connections=2, rounds=3)
    decimal_row("its p99 while another tenant gets 32 MiB blocks", mine, peer, "<= 1", unit="us")


def forget(files: list[Path]) -> None:
    for file in files:
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def fio(files: list[Path], case: Case, job: Path) -> float:
    """GB/s of direct reads of the files, with as many bytes under way as kvyard is asked for."""
    request = min(case.size, MIB)
    depth = DEPTHS[case.size] * case.size // request
    lines = ["[global]", "rw=read", "direct=1", "ioengine=libaio", "thread", "group_reporting"]
    lines += [f"bs={request}", f"iodepth={depth}", "file_service_type=sequential", "invalidate=0"]
    for index in range(case.connections):
        lines += [
            f"[job{index}]",
            *(f"filename={file}" for file in files[index :: case.connections]),
        ]
    job.write_text("\n".join(lines) + "\n")
    output = subprocess.check_output(["fio", "--readonly", "--output-format=json", job])
    return float(json.loads(output)["jobs"][0]["read"]["bw_bytes"]) / 1e9


def await_resident(pid: int) -> None:
    """fio reads into memory that it has touched, as a worker does once it has started."""
    statm = Path(f"/proc/{pid}/statm")
    pages = DISK_SET // os.sysconf("SC_PAGESIZE")
    wait_for(lambda: int(statm.read_text().split()[1]) > pages, "the RAM tier to be resident", 120)


def measure_disk(directory: Path) -> None:
    for size in DEPTHS:
        cluster = Cluster(BUILD / "kvyard", directory / f"disk{size}", 1)
        with cluster:
            race("keep", [worker(cluster, "local_url")], size, 8, 1, DISK_SET)
        files = sorted((cluster.directory / "w1/blocks").glob("*/*.durable"))
        for case in (case for case in CASES if case.size == size):
            ours, peer = [], []
            for _ in range(3):
                # A restart empties the RAM tier.
                with cluster:
                    await_resident(cluster.node("w1")["pid"])
                    forget(files)
                    ours += race("read", [worker(cluster, "local_url")], *case, 1, DISK_SET)
                peer.append(fio(files, case, directory / "fio"))
            medians = statistics.median(ours), statistics.median(peer)
            case.row("get from disk, cold, against fio", *medians, 0.8)


def main() -> None:
    chosen = os.environ.get("BLOCKS_ONLY", "get put tls lookup disk").split()
    subprocess.run([ROOT / "scripts/setup.sh", "bench"], check=True)
    heading("measure: block size x connections")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        peers = Peers(
            stack.enter_context(redis_server(directory / "tuned")),
            stack.enter_context(redis_server(directory / "threaded", io_threads=2)),
            stack.enter_context(redis_server(directory / "stock", tuned=False)),
        )
        # Redis keeps nothing on disk either.
        in_ram = {"KVYARD_DISK_BUDGET": "0"}
        with Cluster(BUILD / "kvyard", directory / "plain", 1, in_ram) as cluster:
            measures = {"get": measure_gets, "put": measure_puts, "lookup": measure_lookups}
            for name, measure in measures.items():
                if name in chosen:
                    measure(cluster, peers)
        if "tls" in chosen:
            settings = in_ram | {"KVYARD_ENCRYPTION": "always"}
            with Cluster(BUILD / "kvyard", directory / "tls", 1, settings) as cluster:
                measure_tls(cluster, peers)
        if "disk" in chosen:
            measure_disk(directory)


if __name__ == "__main__":
    main()
