"""`model add` of a URL beside one curl, from an nginx that limits each connection's rate.

Ours is timed until the command returns, so it includes the check of the SHA-256, the sync and the
hashing of the checkpoint. curl does none of those. DOWNLOAD_GIB (2) sets the size, DOWNLOAD_MIB_S
(25) the rate of a connection, and DOWNLOAD_ROUNDS (2) the runs of each side.
"""

import hashlib
import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cluster import ROOT, Cluster, wait_for
from processes import await_exit, frontend_pid, nginx, peak_mib, running
from rows import decimal_row, heading
from staging_common import ENGINE, GIB, MEMORY_LIMIT, MIB, PROGRAM, random_file, remove


class Site:
    def __init__(self, file: Path, port: int) -> None:
        self.home, self.size = file.parent, file.stat().st_size
        self.url = f"http://127.0.0.1:{port}/{file.name}"
        with file.open("rb") as data:
            self.source = f"{self.url}#sha256={hashlib.file_digest(data, 'sha256').hexdigest()}"

    def sent(self) -> int:
        return sum(map(int, (self.home / "sent").read_text().split()))


@contextmanager
def serving(file: Path, rate: int) -> Iterator[Site]:
    home = file.parent
    log = f"log_format sent $body_bytes_sent; access_log {home}/sent sent;"
    http = f"{log} sendfile on; limit_rate {rate};"
    with nginx(home, "master_process off; error_log stderr;", http, f"root {home};") as port:
        yield Site(file, port)


@contextmanager
def fresh_cluster(site: Site) -> Iterator[Cluster]:
    directory = Path(tempfile.mkdtemp(dir=site.home))
    settings = {"KVYARD_ENGINE": str(ENGINE), "no_proxy": "*"}
    with Cluster(PROGRAM, directory, 1, settings) as cluster:
        yield cluster
    remove(directory)


def time_curl(site: Site) -> float:
    target = Path(tempfile.mkdtemp(dir=site.home))
    start = time.monotonic()
    subprocess.run(["curl", "-sSf", "--noproxy", "*", "-o", target / "copy", site.url], check=True)
    seconds = time.monotonic() - start
    remove(target)
    return seconds


def time_kvyard(site: Site) -> tuple[float, float]:
    """Seconds, and the frontend's peak memory in MiB."""
    with fresh_cluster(site) as cluster:
        start = time.monotonic()
        cluster.run("model", "add", "m", site.source)
        seconds = time.monotonic() - start
        peak = peak_mib(frontend_pid(cluster))
        assert peak is not None
        return seconds, peak


def kill_and_resume(site: Site) -> float:
    """The share that the server sends twice when the frontend is killed at 90%."""
    before, quiet = site.sent(), subprocess.DEVNULL
    with fresh_cluster(site) as cluster:
        frontend, env = frontend_pid(cluster), cluster.environment() | cluster.settings

        def share_done() -> float:
            models = cluster.report("model", "ls")
            return float(models[0]["download"]["downloaded_bytes"] / site.size if models else 0)

        def is_added() -> bool:
            listed = cluster.run("model", "ls", "--json", check=False)
            return listed.returncode == 0 and '"download"' not in listed.stdout

        with running([PROGRAM, "model", "add", "m", site.source], env=env, stderr=quiet):
            if wait_for(lambda: (done := share_done()) >= 0.9 and done, "90%", 3600) == 1:
                raise RuntimeError("the download ended before the kill; lower DOWNLOAD_MIB_S")
            os.kill(frontend, signal.SIGKILL)
        await_exit(frontend, "the frontend")
        join = cluster.directory / "frontend.join"
        with running([PROGRAM, "frontend", "--join", join], env=env, stderr=quiet):
            wait_for(is_added, "the model", 600)
            assert cluster.report("model", "ls")[0]["bytes"] == site.size
    return (site.sent() - before) / site.size - 1


def main() -> None:
    subprocess.run([ROOT / "scripts" / "setup.sh", "bench"], check=True)
    size = int(float(os.environ.get("DOWNLOAD_GIB", 2)) * GIB)
    rate = int(os.environ.get("DOWNLOAD_MIB_S", 25))
    heading(f"downloading {size / GIB:.2g} GiB, at {rate} MiB/s a connection")
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving(random_file(Path(scratch, "weights.bin"), size), rate * MIB) as site,
    ):
        rounds = range(int(os.environ.get("DOWNLOAD_ROUNDS", 2)))
        curl, ours, peaks = zip(
            *((time_curl(site), *time_kvyard(site)) for _ in rounds), strict=True
        )
        mine, theirs = (size / 1e6 / statistics.median(seconds) for seconds in (ours, curl))
        decimal_row("`model add`, against one curl (MB/s)", mine, theirs, ">= 3")
        decimal_row("the frontend's peak memory (MiB)", max(peaks), None, f"<= {MEMORY_LIMIT}")
        decimal_row(
            "fetched again after a kill at 90% (%)", 100 * kill_and_resume(site), None, "<= 2"
        )


if __name__ == "__main__":
    main()
