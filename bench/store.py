"""The block store alone: index size, memory, lookups, start-up and eviction.

TRACE=conversation_trace.jsonl and AGENT_TRACE=agent_trace.jsonl add the hit rates on those traces.
TMPDIR chooses the disk.
"""

import json
import os
import random
import statistics
import tempfile
from pathlib import Path

from cluster import ROOT
from processes import output_of
from rows import heading, row
from store_workloads import WORKLOADS, Chain, lru_hit_rate

ROUNDS = 5
MIB = 1 << 20
INDEX_BYTES = 256
CHURN_MIB = 512
DISK_BLOCKS = 100_000
TRACE_TARGETS = {
    "TRACE": {1_000: 1.5, 3_000: 1.5, 10_000: 1.0, 30_000: 1.0},
    "AGENT_TRACE": dict.fromkeys((500, 1_000, 2_000, 4_000), 0.0),  # no target
}
# A policy that knows nothing of a workload beforehand pays a little to learn that LRU suits it.
SYNTHETIC_TARGETS = dict.fromkeys((1_000, 3_000, 10_000), 0.98)


def measure(mode: str, amount: int, directory: Path) -> dict[str, float]:
    return output_of(ROOT / "build/bench/bench-store", mode, amount, directory / "blocks")


def measure_memory(directory: Path) -> None:
    for count in (100_000, 1_000_000):
        size = measure("index", count, directory)["bytes"]
        row(f"index bytes a block, {count:,} blocks", size, INDEX_BYTES, "<= 1")
    churn = measure("churn", CHURN_MIB, directory)
    limit = CHURN_MIB + churn["blocks"] * INDEX_BYTES / MIB + 64
    row("peak resident MiB under churn of 4 KiB to 64 MiB", churn["peak"] / MIB, limit, "<= 1")


def measure_speed(directory: Path) -> None:
    pairs = [
        [measure("lookup", count, directory)["ns"] for count in (1_000_000, 100_000)]
        for _ in range(ROUNDS)
    ]
    large, small = (statistics.median(side) for side in zip(*pairs, strict=True))
    row("lookup ns at 1,000,000 blocks, against 100,000", large, small, "<= 1.5")

    cores = len(os.sched_getaffinity(0))
    pairs = [
        [measure("puts", threads, directory)["per_ms"] for threads in (cores, 1)]
        for _ in range(ROUNDS)
    ]
    many, one = (statistics.median(side) for side in zip(*pairs, strict=True))
    row(f"evicting puts of 64 KiB a ms on {cores} threads, against 1", many, one)

    fills = [measure("fill", CHURN_MIB, directory) for _ in range(ROUNDS)]
    fill = {key: statistics.median(run[key] for run in fills) for key in fills[0]}
    row("ms to fill 47 MB of a new store, against reuse", fill["first_ms"], fill["reused_ms"])
    row("ms to fill the next 47 MB, against reuse", fill["second_ms"], fill["reused_ms"])

    measure("fill-disk", DISK_BLOCKS, directory)
    seconds = [measure("start", DISK_BLOCKS, directory)["seconds"] for _ in range(ROUNDS)]
    name = f"s from start to {DISK_BLOCKS:,} disk blocks, page cache warm"
    row(name, statistics.median(seconds), 5, "<= 1")


def compare_with_lru(name: str, trace: Path, targets: dict[int, float]) -> None:
    lines = trace.read_text(encoding="utf-8-sig").splitlines()
    requests: list[Chain] = [json.loads(line)["hash_ids"] for line in lines if line.strip()]
    for capacity, target in targets.items():
        command = [ROOT / "build/kvyard", "bench", "trace", trace, "--capacity-blocks", capacity]
        ours = output_of(*command, "--json")["hit_rate"]
        plain, aware = (lru_hit_rate(requests, capacity, deepest) for deepest in (False, True))
        goals, best = [f">= {target}"] if target else [], max(plain, aware)
        title = f"hit rate against LRU, {name}, {capacity:,}"
        row(title, ours, best, *goals, note=f"(plain LRU: {plain:.4g})", peer_may_be_zero=True)


def measure_eviction(directory: Path) -> None:
    for variable, targets in TRACE_TARGETS.items():
        if trace := os.environ.get(variable):
            compare_with_lru(Path(trace).stem, Path(trace), targets)
        else:
            print(f"hit rate on a real trace: skipped, as {variable} is not set")
    for name, workload in WORKLOADS.items():
        path = directory / "trace.jsonl"
        chains = workload(random.Random(1))
        path.write_text("".join(json.dumps({"hash_ids": chain}) + "\n" for chain in chains))
        compare_with_lru(name, path, SYNTHETIC_TARGETS)


def main() -> None:
    heading()
    with tempfile.TemporaryDirectory(prefix="kvyard-bench-") as directory:
        measure_memory(Path(directory))
        measure_speed(Path(directory))
        measure_eviction(Path(directory))


if __name__ == "__main__":
    main()
