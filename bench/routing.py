"""The router and the directory: hit rates on a trace, and the cost of 1,000 workers.

TRACE=conversation_trace.jsonl adds the hit rates, on a simulated fleet.
"""

import os
import resource
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from cluster import ROOT, Cluster, wait_for
from processes import await_exit, frontend_pid, output_of, running
from routing_common import PROGRAMS, TRACE_WORKERS, write_requests
from rows import four_digits, heading, print_cells, row

CAPACITIES = (1_000, 3_000, 10_000, 30_000)
FLEET = 1_000
FLEET_BLOCKS = 10_000  # each
REQUESTS = 300
WATCHED_SECONDS = 5


def measure_trace(trace: Path, directory: Path) -> None:
    path = write_requests(trace, directory)
    for capacity in CAPACITIES:
        command = [ROOT / "build/kvyard", "bench", "trace", trace, "--capacity-blocks", capacity]
        pool = output_of(*command, "--json")["hit_rate"]
        routed, pulling, hashed, in_turn = (
            output_of(PROGRAMS / "bench-routing-trace", path, policy, TRACE_WORKERS, capacity)
            for policy in ("routed", "pulling", "hashed", "round-robin")
        )
        print(f"{TRACE_WORKERS} workers with {capacity:,} blocks in all")
        for name, run in (("no pulls", routed), ("with pulls", pulling)):
            row(f"  {name}: hit rate, against one pool", run["hit_rate"], pool, ">= 0.9")
            row("    most requests on a worker, against the mean", run["requests"], 1, "<= 1.5")
            row("    most prefill on a worker, against the mean", run["prefill"], 1, "<= 1.5")
            waits = run["first_token"], in_turn["first_token"]
            row("    mean s to the first token, against round-robin", *waits)
        row(
            "  hashed by the first two blocks: hit rate, against one pool", hashed["hit_rate"], pool
        )
        row("  round-robin: hit rate, against one pool", in_turn["hit_rate"], pool)


def measure_decisions() -> None:
    run = output_of(PROGRAMS / "bench-routing-scale")
    print(f"{FLEET:,} replicas, {run['blocks']:,} blocks, {run['entries']:,} entries in all")
    row("  bytes an entry", run["bytes"] / run["entries"], 128, "<= 1")
    row("  bytes a block, its prefix hashes included", run["bytes"] / run["blocks"], 128, "<= 1")
    calls = {"time": "route by time", "affinity": "route by affinity", "locate": "locate a chain"}
    for key, name in calls.items():
        for part in ("median", "p99"):
            row(f"  ms to {name}, {part}", run[f"{key}_{part}"], 1, "<= 1")


@contextmanager
def beside(cluster: Cluster, *command: str | Path) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a command with the cluster's environment and log."""
    env = cluster.environment()
    with (
        cluster.log_path.open("ab") as log,
        running(command, signal.SIGKILL, env=env, stdout=log, stderr=log) as process,
    ):
        yield process


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def kill_frontend(cluster: Cluster) -> None:
    pid = frontend_pid(cluster)
    os.kill(pid, signal.SIGKILL)
    await_exit(pid, "the frontend")


def request_ms(cluster: Cluster, number: int) -> float:
    start = time.monotonic()
    cluster.post("/v1/completions", {"model": "m", "prompt": f"{number:8}" * 1024}).read()
    return (time.monotonic() - start) * 1000


def watch_new_frontend(cluster: Cluster) -> dict[str, float]:
    start = time.monotonic()
    join = cluster.directory / "frontend.join"
    with beside(cluster, cluster.program, "frontend", "--join", join) as frontend:
        wait_for(lambda: cluster.log().count("dumped\n") >= 2, "the directory", 120)
        rebuilt, spent = time.monotonic(), cpu_seconds(frontend.pid)
        time.sleep(WATCHED_SECONDS)
        share = (cpu_seconds(frontend.pid) - spent) / (time.monotonic() - rebuilt)
        pages = int(Path(f"/proc/{frontend.pid}/statm").read_text().split()[1])
        return {
            "s to rebuild its directory": rebuilt - start,
            "% of a core for heartbeats and passes": share * 100,
            "resident MiB": pages * resource.getpagesize() / (1 << 20),
            "median ms a request": statistics.median(
                request_ms(cluster, number) for number in range(REQUESTS)
            ),
        }


def measure_frontend(workers: int, directory: Path) -> dict[str, float]:
    with Cluster(ROOT / "build/kvyard", directory / f"fleet{workers}", 0) as cluster:
        joins = [cluster.directory / f"n{number}.join" for number in range(workers)]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda j: cluster.run("node", "add", j.stem, "--output", j), joins))
        with beside(cluster, PROGRAMS / "bench-routing-fleet", str(FLEET_BLOCKS), *joins):
            wait_for(lambda: "dumped\n" in cluster.log(), "the workers", 120)
            (directory / "weights").write_text("none")
            cluster.run("model", "add", "m", directory / "weights")
            cluster.run("model", "load", "m")
            kill_frontend(cluster)
            figures = watch_new_frontend(cluster)
            return figures | {"nodes taken for offline": cluster.log().count("is offline")}


def measure_fleet(directory: Path) -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    large, small = (measure_frontend(workers, directory) for workers in (FLEET, TRACE_WORKERS))
    print(f"a restarted frontend with {FLEET:,} busy workers, against {TRACE_WORKERS}")
    for name, figure in large.items():
        print_cells(f"  {name}", four_digits(figure), four_digits(small[name]))


def main() -> None:
    heading()
    with tempfile.TemporaryDirectory(prefix="kvyard-bench-") as directory:
        if trace := os.environ.get("TRACE"):
            measure_trace(Path(trace), Path(directory))
        else:
            print("hit rates on a trace: skipped, as TRACE is not set")
        measure_decisions()
        measure_fleet(Path(directory))


if __name__ == "__main__":
    main()
