"""Starts the programs that run beside a cluster, and finds those that run in it."""

import json
import re
import signal
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cluster import ROOT, Cluster, free_port, wait_for


def output_of(*command: object) -> dict[str, float]:
    figures: dict[str, float] = json.loads(
        subprocess.check_output([str(word) for word in command], timeout=900)
    )
    return figures


@contextmanager
def running(
    command: Sequence[str | Path], stop: signal.Signals = signal.SIGTERM, **options: Any
) -> Iterator[subprocess.Popen[Any]]:
    """Sends `stop` at the end and waits for the exit. The options are Popen's."""
    options.setdefault("stdin", subprocess.DEVNULL)
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.send_signal(stop)


def await_listener(port: int, what: str) -> None:
    def listens() -> bool:
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    wait_for(listens, what)


@contextmanager
def nginx(home: Path, main: str, http: str, server: str) -> Iterator[int]:
    """Yields its port. The texts are directives for the contexts of those names."""
    home.mkdir(exist_ok=True)
    port, config = free_port(), home / "nginx.conf"
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    paths = "".join(f"{kind}_temp_path {home};" for kind in kinds)
    config.write_text(
        f"daemon off; pid {home}/pid; {main} events {{}}"
        f"http {{ {paths} {http} server {{ listen 127.0.0.1:{port}; {server} }} }}"
    )
    with running([ROOT / ".deps/nginx/usr/sbin/nginx", "-e", "stderr", "-c", config]):
        await_listener(port, "nginx")
        yield port


def children_of(cluster: Cluster) -> list[int]:
    assert cluster.process
    up = cluster.process.pid
    return [int(pid) for pid in Path(f"/proc/{up}/task/{up}/children").read_text().split()]


def frontend_pid(cluster: Cluster) -> int:
    pids = children_of(cluster)
    return next(pid for pid in pids if "frontend.join" in Path(f"/proc/{pid}/cmdline").read_text())


def await_exit(pid: int, what: str) -> None:
    wait_for(lambda: not Path(f"/proc/{pid}").exists(), f"{what} to end")


def peak_mib(pid: int) -> float | None:
    """The most that has been resident, or None for a process that has exited."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else None
