"""`model add` of a URL beside one curl, from an nginx that limits each connection's rate.

Ours is timed until the command returns, so it includes the check of the SHA-256, the sync and the
hashing of the checkpoint. curl does none of those. DOWNLOAD_GIB (2) sets the size, DOWNLOAD_MIB_S
(25) the rate of a connection, and DOWNLOAD_ROUNDS (2) the runs of each side.
"""

import hashlib
import os
import re
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cluster import ROOT, Cluster, free_port, wait_for
from staging import ENGINE, GIB, MEMORY_LIMIT, MIB, PROGRAM, random_file, remove, row, running

NGINX = ROOT / ".deps/nginx/usr/sbin/nginx"
CONFIG = """daemon off; master_process off; pid {home}/pid; error_log stderr;
events {{}}
http {{
    log_format sent $body_bytes_sent; access_log {home}/sent sent;
    client_body_temp_path {home}; proxy_temp_path {home}; fastcgi_temp_path {home};
    uwsgi_temp_path {home}; scgi_temp_path {home};
    sendfile on; limit_rate {rate};
    server {{ listen 127.0.0.1:{port}; root {home}; }}
}}"""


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
    port, config = free_port(), file.with_name("nginx.conf")
    config.write_text(CONFIG.format(home=file.parent, port=port, rate=rate))

    def listens() -> bool:
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with running([NGINX, "-e", "stderr", "-c", config]):
        wait_for(listens, "nginx")
        yield Site(file, port)


@contextmanager
def fresh_cluster(site: Site) -> Iterator[Cluster]:
    directory = Path(tempfile.mkdtemp(dir=site.home))
    settings = {"KVYARD_ENGINE": str(ENGINE), "no_proxy": "*"}
    with Cluster(PROGRAM, directory, 1, settings) as cluster:
        yield cluster
    remove(directory)


def frontend_of(cluster: Cluster) -> Path:
    assert cluster.process
    up = cluster.process.pid
    children = Path(f"/proc/{up}/task/{up}/children").read_text().split()
    processes = (Path("/proc", pid) for pid in children)
    return next(each for each in processes if "frontend.join" in (each / "cmdline").read_text())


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
        status = (frontend_of(cluster) / "status").read_text()
        return seconds, int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def kill_and_resume(site: Site) -> float:
    """The share that the server sends twice when the frontend is killed at 90%."""
    before = site.sent()
    with fresh_cluster(site) as cluster:
        frontend, env = frontend_of(cluster), cluster.environment() | cluster.settings

        def share_done() -> float:
            models = cluster.report("model", "ls")
            return float(models[0]["download"]["downloaded_bytes"] / site.size if models else 0)

        def is_added() -> bool:
            listed = cluster.run("model", "ls", "--json", check=False)
            return listed.returncode == 0 and '"download"' not in listed.stdout

        with running([PROGRAM, "model", "add", "m", site.source], env):
            if wait_for(lambda: (done := share_done()) >= 0.9 and done, "90%", 3600) == 1:
                raise RuntimeError("the download ended before the kill; lower DOWNLOAD_MIB_S")
            os.kill(int(frontend.name), signal.SIGKILL)
        wait_for(lambda: not frontend.exists(), "the frontend to die")
        with running([PROGRAM, "frontend", "--join", cluster.directory / "frontend.join"], env):
            wait_for(is_added, "the model", 600)
            assert cluster.report("model", "ls")[0]["bytes"] == site.size
    return (site.sent() - before) / site.size - 1


def main() -> None:
    subprocess.run([ROOT / "scripts" / "setup.sh", "bench"], check=True)
    size = int(float(os.environ.get("DOWNLOAD_GIB", 2)) * GIB)
    rate = int(os.environ.get("DOWNLOAD_MIB_S", 25))
    title = f"downloading {size / GIB:.2g} GiB, at {rate} MiB/s a connection"
    print(f"{title:<60}{'kvyard':>9}{'peer':>9}{'ratio':>7}  target")
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving(random_file(Path(scratch, "weights.bin"), size), rate * MIB) as site,
    ):
        rounds = range(int(os.environ.get("DOWNLOAD_ROUNDS", 2)))
        curl, ours, peaks = zip(
            *((time_curl(site), *time_kvyard(site)) for _ in rounds), strict=True
        )
        mine, theirs = (size / 1e6 / statistics.median(seconds) for seconds in (ours, curl))
        row("`model add`, against one curl (MB/s)", mine, theirs, ">= 3")
        row("the frontend's peak memory (MiB)", max(peaks), None, f"<= {MEMORY_LIMIT}")
        row("fetched again after a kill at 90% (%)", 100 * kill_and_resume(site), None, "<= 2")


if __name__ == "__main__":
    main()
