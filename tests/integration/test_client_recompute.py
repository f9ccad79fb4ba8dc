"""Each way in which the cache can fail ends in a recompute, with the same ids and bytes."""

import os
import resource
import shlex
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest
from cluster import wait_for
from link_reference import dial, skv1

CHAIN = [list(range(start, start + 3000)) for start in (0, 10_000, 20_000)]
COLD = (0, "MISS_ABSENT", "OK")
WARM = (len(CHAIN), "OK", "OK")


@pytest.fixture
def prefill(build):
    """Returns (blocks reused, the get's status, the put's), having compared every byte."""

    def run(cluster, url, mode="cached", timeout_ms=60_000, meanwhile=None):
        blocks = [",".join(map(str, tokens)) for tokens in CHAIN]
        command = [build / "tests/recompute", url, str(timeout_ms), mode, *blocks]
        env = cluster.environment()
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout.readline() == "ready\n"
            if meanwhile:
                meanwhile(process)
            reused, get, put, *payloads = process.stdout.read().split()
        assert process.returncode == 0
        assert [bytes.fromhex(payload) for payload in payloads] == [skv1(ids) for ids in CHAIN]
        return int(reused), get, put

    return run


@pytest.fixture
def wrapped(kvyard, tmp_path):
    """A kvyard program whose `up` runs under a command. Skips where the host refuses that."""

    def wrap(*command):
        if command and subprocess.run([*command, "true"], capture_output=True).returncode != 0:
            pytest.skip(f"this host does not allow {command[0]}")
        program = tmp_path / "kvyard"
        real = f'{shlex.quote(str(kvyard))} "$@"'
        program.write_text(
            f'#!/bin/sh\n[ "$1" = up ] && exec {shlex.join(command)} {real}\nexec {real}\n'
        )
        program.chmod(0o755)
        return program

    return wrap


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_for(lambda: all(state == "T" for state in thread_states(pid)), "the worker to stop")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def thread_states(pid):
    for thread in os.listdir(f"/proc/{pid}/task"):
        with open(f"/proc/{pid}/task/{thread}/stat") as stat:
            yield stat.read().rpartition(")")[2].split()[0]


def forward(source, sink, flipped):
    with suppress(OSError):
        while data := bytearray(source.recv(65536)):
            if 0 <= flipped < len(data):
                data[flipped] ^= 1
            flipped -= len(data)
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


@contextmanager
def flipping_relay(url, offset):
    """Relays one connection, and flips a bit of what the worker sends."""

    def serve():
        with listener.accept()[0] as client, dial(url) as worker:
            requests = threading.Thread(target=forward, args=(client, worker, -1))
            requests.start()
            forward(worker, client, offset)
            requests.join()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        relay = threading.Thread(target=serve, daemon=True)
        relay.start()
        yield f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        relay.join()


def one_worker(up, **settings):
    cluster = up(workers=1, **settings)
    node = cluster.node("w1")
    return cluster, node["local_url"], node


def file_holding(directory, payload):
    return next(p for p in directory.rglob("*") if p.is_file() and payload in p.read_bytes())


def test_miss(up, prefill):
    cluster, url, _ = one_worker(up)
    assert prefill(cluster, url) == COLD
    assert prefill(cluster, url) == WARM


def test_timeout(up, prefill):
    cluster, url, node = one_worker(up)
    prefill(cluster, url)
    with frozen(node["pid"]):
        assert prefill(cluster, url, timeout_ms=200)[:2] == (0, "MISS_TIMEOUT")
    assert prefill(cluster, url) == WARM


def test_cancel(up, prefill):
    cluster, url, node = one_worker(up)
    prefill(cluster, url)
    with frozen(node["pid"]):
        outcome = prefill(cluster, url, meanwhile=lambda client: client.send_signal(signal.SIGINT))
    assert outcome[:2] == (0, "CANCELLED")


def test_checksum_failure(up, prefill):
    cluster, url, node = one_worker(up)
    prefill(cluster, url)
    with flipping_relay(node["data_url"], len(skv1(CHAIN[0])) * 3 // 2) as damaging:
        assert prefill(cluster, damaging) == (1, "CHECKSUM_MISMATCH", "OK")
    assert prefill(cluster, url) == WARM


@pytest.mark.parametrize("damage", ["flipped", "truncated"])
def test_corrupt_file(up, prefill, damage):
    cluster, url, _ = one_worker(up)
    assert prefill(cluster, url, "durable") == COLD
    cluster.stop()
    path = file_holding(cluster.directory / "w1/blocks", skv1(CHAIN[1]))
    data = bytearray(path.read_bytes())
    middle = data.index(skv1(CHAIN[1])) + 5000
    data[middle] ^= 1
    path.write_bytes(data if damage == "flipped" else data[:middle])
    cluster.start()
    assert prefill(cluster, url, "durable") == (1, "MISS_QUARANTINED", "OK")
    assert prefill(cluster, url) == WARM


def expect_failed_puts_stay_misses(prefill, cluster, url, statuses):
    for _ in range(2):
        reused, get, put = prefill(cluster, url, "durable")
        assert (reused, get) == (0, "MISS_ABSENT")
        assert put in statuses


def test_short_write(up, prefill):
    cluster, url, node = one_worker(up)
    limit = resource.prlimit(node["pid"], resource.RLIMIT_FSIZE)
    resource.prlimit(node["pid"], resource.RLIMIT_FSIZE, (8192, limit[1]))
    expect_failed_puts_stay_misses(prefill, cluster, url, {"IO_ERROR", "NO_SPACE"})
    cluster.stop()
    cluster.start()
    assert prefill(cluster, url, "durable") == COLD


def test_full_disk(up, prefill, wrapped, tmp_path):
    blocks = tmp_path / "cluster0/w1/blocks"
    blocks.mkdir(parents=True)
    mount = 'mount -t tmpfs -o size=1m none "$0" && exec "$@"'
    cluster, url, node = one_worker(
        up, program=wrapped("unshare", "-Urm", "sh", "-c", mount, str(blocks))
    )
    filler = f"/proc/{node['pid']}/root{blocks}/filler"
    with open(filler, "wb", buffering=0) as file, pytest.raises(OSError, match="No space"):
        while True:
            file.write(bytes(4096))
    expect_failed_puts_stay_misses(prefill, cluster, url, {"NO_SPACE"})
    os.unlink(filler)
    assert prefill(cluster, url, "durable") == COLD
    assert prefill(cluster, url) == WARM


def test_unwritable_directory(up, prefill, wrapped):
    # Root writes anywhere until it gives up that capability.
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    cluster, url, _ = one_worker(up, program=wrapped(*as_user))
    blocks = cluster.directory / "w1/blocks"
    directories = [blocks, *(path for path in blocks.rglob("*") if path.is_dir())]
    try:
        for directory in directories:
            directory.chmod(0o500)
        expect_failed_puts_stay_misses(prefill, cluster, url, {"IO_ERROR"})
    finally:
        for directory in directories:
            directory.chmod(0o700)
    assert prefill(cluster, url, "durable") == COLD


def test_quota(up, prefill):
    cluster, url, _ = one_worker(up)
    added = cluster.report("tenant", "add", "small", "--max-bytes", "8KiB")
    cluster.exports["KVYARD_API_KEY"] = added["api_key"]
    wait_for(lambda: prefill(cluster, url)[1] != "UNAUTHORIZED", "the worker to learn the key")
    assert prefill(cluster, url) == (0, "MISS_ABSENT", "QUOTA_EXCEEDED")


def test_stopped_server(up, prefill):
    cluster, url, _ = one_worker(up)
    prefill(cluster, url)
    cluster.stop()
    assert prefill(cluster, url)[:2] == (0, "MISS_UNAVAILABLE")
