"""A worker at the limits of its host: disk, memory and open files."""

import os
import resource
import socket
import subprocess
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cluster import wait_for
from rig import Rig

MIB = 1 << 20


def start_worker(rig: Rig, *flags: str, under: tuple[str, ...] = ()) -> subprocess.Popen[bytes]:
    cluster, join = rig.start(workers=0), rig.directory / "a.join"
    cluster.run("node", "add", "a", "--output", join)
    worker = rig.spawn(*under, cluster.program, "worker", "--join", join, *flags)
    wait_for(lambda: cluster.node("a")["state"] == "ready", "the worker", 60)
    return worker


def test_blocks_on_a_full_disk_give_way_to_a_model(rig: Rig, tmp_path: Path) -> None:
    disk, payload = tmp_path / "disk", tmp_path / "payload"
    disk.mkdir()
    mount = 'mount -t tmpfs -o size=20m none "$0" && exec "$@"'
    under = ("unshare", "-Urm", "sh", "-c", mount, str(disk))
    if subprocess.run([*under, "true"], capture_output=True).returncode != 0:
        pytest.skip("mount namespaces are not allowed here")
    start_worker(rig, "--dir", str(disk), under=under)
    cluster = rig.cluster
    assert "--disk-budget (KVYARD_DISK_BUDGET) is 8 GiB, but" in cluster.log()
    payload.write_bytes(os.urandom(3 * MIB))
    put = ["block", "put", "--url", cluster.node("a")["data_url"], "--file", payload, "--tokens"]
    generation = cluster.report(*put, "0", "--durable")["generation"]
    for token in range(1, 6):
        cluster.run(*put, str(token))
    wait_for(lambda: cluster.node("a")["disk_bytes"] > 18 * MIB, "the disk to fill")

    cluster.run("model", "add", "huge", rig.checkpoint("huge", content=os.urandom(21 * MIB)))
    assert "not enough room on the disk" in cluster.run("model", "load", "huge", check=False).stderr
    assert "make room for checkpoints" not in cluster.log()
    cluster.run("model", "add", "m", rig.checkpoint(content=os.urandom(12 * MIB)))
    assert rig.ask()["node"] == "a"
    wait_for(lambda: 6 * MIB < cluster.node("a")["disk_bytes"] < 7 * MIB, "two blocks to be left")
    files = Path(f"/proc/{cluster.node('a')['pid']}/root{disk}/blocks").glob("*/*.durable")
    assert [f"{int(generation):016x}" in file.name for file in files] == [True]


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        (["--ram-budget=4TiB"], "--ram-budget (KVYARD_RAM_BUDGET) is 4 TiB, but the host"),
        (["--ram-budget=8MiB", "--model-memory=60TiB"], "are 8 MiB and 60 TiB, but the host"),
        (["--ram-budget=8MiB"], None),
    ],
)
def test_a_budget_above_the_hosts_memory_is_named(
    rig: Rig, flags: list[str], warning: str | None
) -> None:
    start_worker(rig, *flags)
    warnings = [line for line in rig.cluster.log().splitlines() if "of memory" in line]
    assert [" warn " in line and warning in line for line in warnings] == [True] * bool(warning)


def test_requests_past_the_limit_on_open_files_name_it_and_spare_the_engine(rig: Rig) -> None:
    start_worker(rig, under=("prlimit", "--nofile=128:128"))
    assert "the limit of 128 open files bounds" in rig.cluster.log()
    rig.add("m", "--slots", "128")
    engine = rig.ask()["pid"]
    refusals = []

    def ask(_: int) -> bool:
        try:
            with rig.cluster.post("/v1/completions", {"model": "m", "stream": True}) as reply:
                # Each keeps its connection to the engine until some request has been refused.
                while not refusals:
                    assert reply.readline()
            return True
        except urllib.error.HTTPError as error:
            refusals.append((error.code, error.read().decode()))
            return False

    with ThreadPoolExecutor(128) as pool:
        served = sum(pool.map(ask, range(128)))
    assert served >= 16 and refusals
    for status, text in refusals:
        assert status == 503 and "limit of 128 open files" in text and "engine" not in text
    wait_for(lambda: rig.cluster.node("a")["requests"] == 0, "the requests to end")
    assert rig.ask()["pid"] == engine


def test_a_listener_with_no_descriptor_says_so_and_recovers(rig: Rig) -> None:
    worker = start_worker(rig)
    url = rig.cluster.node("a")["data_url"]
    host, _, port = url.removeprefix("tcp://").rpartition(":")
    usual = resource.prlimit(worker.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(worker.pid, resource.RLIMIT_NOFILE, (3, usual[1]))
    with socket.create_connection((host, int(port))):
        warning = "cannot accept connections at the limit of 3 open files"
        wait_for(lambda: warning in rig.cluster.log(), "the warning")
    resource.prlimit(worker.pid, resource.RLIMIT_NOFILE, usual)
    assert rig.cluster.report("block", "put", "--url", url, "--tokens", "1")["status"] == "OK"
