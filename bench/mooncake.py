"""Blocks of 1 MiB against Mooncake Store: through a local worker, on one host, and over TCP.

Mooncake listens on every address, so all of this runs in a network namespace that has only
loopback. MOONCAKE_ONLY="pull shared tcp", or part of that, chooses rows, and MOONCAKE_ROUNDS (3)
the turns of each side.
"""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from blocks_race import BUILD, MIB, WORKING_SET, Entrant, race
from cluster import ROOT, Cluster, free_port
from network import UNSHARE
from processes import await_listener, running
from rows import decimal_row, heading

HOME = ROOT / ".deps" / "mooncake"
LOOPBACK_UP = ["sh", "-c", 'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"', "sh"]
ROUNDS = int(os.environ.get("MOONCAKE_ROUNDS", "3"))
PASSES = 3  # in a turn
DEPTHS = (16, 64)  # blocks in a call
LANES = (1, 4)  # connections to the segment's owner; 4 is Mooncake's default
SETTINGS = {
    "MC_TCP_ENABLE_CONNECTION_POOL": "1",
    "MC_TCP_SLICE_SIZE": str(MIB),
    "MC_SLICE_SIZE": str(MIB),
    "MC_STORE_MEMCPY": "1",
    "MC_STORE_CLIENT_METRIC": "0",
    # Huge pages for its segments, as kvyard's arena has.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


class Peer(NamedTuple):
    process: subprocess.Popen[str]
    log: Path

    def answer(self) -> str:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise RuntimeError(f"Mooncake's client stopped:\n{self.log.read_text()[-4000:]}")
        return str(line)

    def turn(self, verb: str, depth: int) -> float:
        print(verb, depth, PASSES, file=self.process.stdin, flush=True)
        return statistics.median(map(float, self.answer().split()))


@contextmanager
def master(log: Path) -> Iterator[str]:
    program = next(HOME.glob("lib/python*/site-packages/mooncake/mooncake_master"))
    port = free_port()
    flags = [f"--rpc_port={port}", f"--metrics_port={free_port()}", "--noenable_metric_reporting"]
    with log.open("a") as output, running([program, *flags], signal.SIGKILL, stderr=output):
        await_listener(port, "mooncake_master")
        yield f"127.0.0.1:{port}"


@contextmanager
def peer(log: Path, address: str, segment: int, blocks: int, lanes: int = 4) -> Iterator[Peer]:
    # Without -I, this file would hide the package of the same name.
    command = [HOME / "bin/python", "-I", ROOT / "bench/mooncake_peer.py", address]
    with (
        log.open("a") as output,
        running(
            [str(word) for word in (*command, segment, MIB, blocks)],
            signal.SIGKILL,
            env=os.environ | SETTINGS | {"MC_TCP_LANES_PER_PEER": str(lanes)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            text=True,
        ) as process,
    ):
        started = Peer(process, log)
        started.answer()
        yield started


class Row(NamedTuple):
    name: str
    measure: str  # of bench-blocks
    entrants: list[Entrant]
    target: str = ""


def compare(verb: str, rows: list[Row], peers: list[Peer]) -> None:
    """The rows share the peer's figure, which is the best median of its clients."""
    for depth in DEPTHS if rows else ():
        rounds = []
        for _ in range(ROUNDS):
            rates = []
            for each in rows:
                entrants = [entrant._replace(depth=depth) for entrant in each.entrants]
                rates += race(each.measure, entrants, rounds=PASSES)
            rounds.append(rates + [client.turn(verb, depth) for client in peers])
        medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
        for each, ours in zip(rows, medians, strict=False):
            decimal_row(
                f"{each.name}: {depth}", ours, max(medians[len(rows) :]), each.target, unit="GB/s"
            )


def measure(stack: ExitStack) -> None:
    chosen = os.environ.get("MOONCAKE_ONLY", "pull shared tcp").split()
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    log, blocks, segment = directory / "mooncake.log", WORKING_SET // MIB, 2 * WORKING_SET
    # Mooncake keeps nothing on disk either.
    cluster = Cluster(BUILD / "kvyard", directory / "cluster", 2, {"KVYARD_DISK_BUDGET": "0"})
    stack.enter_context(cluster)
    local, port, other = (
        Entrant("kvyard", cluster.node(name)[url], cluster.api_key)
        for name, url in (("w1", "local_url"), ("w1", "data_url"), ("w2", "local_url"))
    )
    heading("1 MiB blocks: blocks in a call", second="Mooncake")
    if "pull" in chosen or "tcp" in chosen:
        address = stack.enter_context(master(log))
        stack.enter_context(peer(log, address, segment, 0))
        remote = [stack.enter_context(peer(log, address, 0, blocks, lanes)) for lanes in LANES]
        pull = Row("get through a local worker from a peer", "pull", [other, local], ">= 2")
        get, put = Row("get, TCP", "get", [port]), Row("put, TCP", "put", [port])
        compare("get", [pull] * ("pull" in chosen) + [get] * ("tcp" in chosen), remote)
        compare("put", [put] * ("tcp" in chosen), remote)
    if "shared" in chosen:
        address = stack.enter_context(master(log))
        own = stack.enter_context(peer(log, address, segment, blocks))
        for verb in "get", "put":
            name = f"{verb}, same host, against its in-process segment"
            compare(verb, [Row(name, verb, [local], ">= 1")], [own])


def main() -> None:
    subprocess.run([ROOT / "scripts/setup.sh", "mooncake"], check=True)
    subprocess.run([*UNSHARE, *LOOPBACK_UP, sys.executable, __file__], check=True)


if __name__ == "__main__":
    if os.getpid() != 1:
        sys.exit("run this as `make bench ONLY=mooncake`, which gives it a network namespace")
    with ExitStack() as resources:
        measure(resources)
