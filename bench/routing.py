"""The router and the directory: hit rates on a trace, and the cost of 1,000 workers.

TRACE=conversation_trace.jsonl adds the hit rates, on a simulated fleet.
"""

import json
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
from store import output_of, row

PROGRAMS = ROOT / "build/bench"
TRACE_WORKERS = 16
CAPACITIES = (1_000, 3_000, 10_000, 30_000)
FLEET = 1_000
FLEET_BLOCKS = 10_000  # each
REQUESTS = 300
WATCHED_SECONDS = 5


def write_requests(trace: Path, directory: Path) -> Path:
    """In the form that the simulated fleet reads."""
    lines = trace.read_text(encoding="utf-8-sig").splitlines()
    requests = [json.loads(line) for line in lines if line.strip()]
    rows = [[int(r["timestamp"]), r["output_length"], r["hash_ids"]] for r in requests]
    path = directory / "requests.json"
    path.write_text(json.dumps([each for each in rows if each[2]]))
    return path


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
def running(cluster: Cluster, *command: str | Path) -> Iterator[subprocess.Popen[bytes]]:
    with cluster.log_path.open("ab") as log:
        process = subprocess.Popen(command, env=cluster.environment(), stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def kill_frontend(cluster: Cluster) -> None:
    assert cluster.process
    up = cluster.process.pid
    children = Path(f"/proc/{up}/task/{up}/children").read_text().split()
    pid = next(p for p in children if "frontend.join" in Path(f"/proc/{p}/cmdline").read_text())
    os.kill(int(pid), signal.SIGKILL)
    wait_for(lambda: not Path(f"/proc/{pid}").exists(), "the frontend to end")


def request_ms(cluster: Cluster, number: int) -> float:
    start = time.monotonic()
    cluster.post("/v1/completions", {"model": "m", "prompt": f"{number:8}" * 1024}).read()
    return (time.monotonic() - start) * 1000


def watch_new_frontend(cluster: Cluster) -> dict[str, float]:
    start = time.monotonic()
    join = cluster.directory / "frontend.join"
    with running(cluster, cluster.program, "frontend", "--join", join) as frontend:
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
        with running(cluster, PROGRAMS / "bench-routing-fleet", str(FLEET_BLOCKS), *joins):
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
        print(f"  {name:<60}{figure:>9.4g}{small[name]:>9.4g}")


def main() -> None:
    print(f"{'measure':<62}{'ours':>9}{'peer':>9}{'ratio':>7}  target")
    with tempfile.TemporaryDirectory(prefix="kvyard-bench-") as directory:
        if trace := os.environ.get("TRACE"):
            measure_trace(Path(trace), Path(directory))
        else:
            print("hit rates on a trace: skipped, as TRACE is not set")
        measure_decisions()
        measure_fleet(Path(directory))


if __name__ == "__main__":
    main()
