"""Races block servers with bench-blocks, and starts the Redis that is their peer."""

import os
import secrets
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cluster import ROOT, free_port, wait_for
from processes import running

BUILD = ROOT / "build"
KIB, MIB = 1 << 10, 1 << 20
WORKING_SET = 256 * MIB  # or as much as is under way at once
ROUNDS = 5
# Blocks under way on each connection, by their size. The targets are for 1 MiB.
DEPTHS = {MIB: 16} if os.environ.get("BLOCKS_TARGETS") else {64 * KIB: 64, MIB: 16, 32 * MIB: 2}
# Huge pages, and memory that is never handed back, as kvyard's arena has.
REDIS_ALLOCATOR = "thp:always,dirty_decay_ms:-1,muzzy_decay_ms:-1,oversize_threshold:0"


class Entrant(NamedTuple):
    kind: str
    url: str = ""
    secret: str = ""
    ca: str = ""
    depth: int = 0  # 0 for that of DEPTHS


class Redis(NamedTuple):
    unix: Entrant
    tcp: Entrant
    tls: Entrant


@contextmanager
def redis_server(directory: Path, io_threads: int = 1, tuned: bool = True) -> Iterator[Redis]:
    directory.mkdir()
    key, certificate, path = (directory / name for name in ("key.pem", "ca.pem", "socket"))
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=redis"
    subprocess.run(
        [*request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
        + ["-keyout", str(key), "-out", str(certificate)],
        check=True,
        capture_output=True,
    )
    port, tls_port, password = free_port(), free_port(), secrets.token_hex()
    settings = {
        "bind": "127.0.0.1",
        "port": port,
        "unixsocket": path,
        "requirepass": password,
        "save": "",
        "disable-thp": "no" if tuned else "yes",
        "io-threads": io_threads,
        "io-threads-do-reads": "yes",
        "tls-port": tls_port,
        "tls-cert-file": certificate,
        "tls-key-file": key,
        "tls-auth-clients": "no",
        "tls-ciphersuites": "TLS_AES_128_GCM_SHA256",
    }
    words = [word for name, value in settings.items() for word in (f"--{name}", str(value))]
    environment = os.environ | {"MALLOC_CONF": REDIS_ALLOCATOR if tuned else ""}
    command = ["redis-server", *words]
    with running(command, cwd=directory, env=environment, stdout=subprocess.DEVNULL):
        wait_for(path.exists, "redis-server")
        yield Redis(
            Entrant("redis", f"unix://{path}", password),
            Entrant("redis", f"tcp://127.0.0.1:{port}", password),
            Entrant("redis", f"tls://127.0.0.1:{tls_port}", password, str(certificate)),
        )


def race(
    measure: str,
    entrants: list[Entrant],
    size: int = MIB,
    connections: int = 1,
    rounds: int = ROUNDS,
    total: int = WORKING_SET,
) -> list[float]:
    """Each entrant's median."""
    command = [BUILD / "bench/bench-blocks", measure, size, total // size, connections, rounds]
    for entrant in entrants:
        command += [*entrant[:-1], entrant.depth or DEPTHS[size]]
    output = subprocess.check_output([str(word) for word in command], timeout=600)
    lines = [map(float, line.split()) for line in output.splitlines()]
    return [statistics.median(column) for column in zip(*lines, strict=True)]
