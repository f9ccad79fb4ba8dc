"""What a worker notices and reports by itself, seen in its heartbeats, its log and its replies."""

import http.client
import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pytest
from cluster import wait_for
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from nats_client import Session, nats_session
from rig import COMMAND, Rig
from tiny_model import write_model

# Numbers of fields and values in control.proto.
BOOT, REPLICAS, LEAVING = 1, 5, 11
HEALTH = 20
HEALTHY, BUSY, SILENT = range(3)
ONE_EVENT = {"stream": True, "events": 1}


def field(message: bytes, number: int) -> list[Any]:
    fields = UnknownFieldSet(Empty.FromString(message))
    return [each.data for each in fields if each.field_number == number]


class Heartbeats:
    """Those of w1, as a frontend hears them."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.unread = session.exchange(b"SUB kvy1.heartbeat.all.w1 1")

    def take(self) -> list[bytes]:
        heard, self.unread = self.unread + self.session.exchange(b"PONG"), b""
        heads = re.finditer(rb"MSG kvy1\.heartbeat\.all\.w1 1 (?:\S+ )?(\d+)\r\n", heard)
        return [heard[head.end() : head.end() + int(head[1])] for head in heads]

    def await_health(self, wanted: int) -> None:
        def is_reported() -> bool:
            replicas = [replica for beat in self.take() for replica in field(beat, REPLICAS)]
            return any(sum(field(replica, HEALTH)) == wanted for replica in replicas)

        self.take()
        wait_for(is_reported, f"health {wanted}")

    def name_duplicate(self, node: str, boot: int) -> None:
        duplicate = bytes([0x0A, len(node), *node.encode(), 0x11]) + boot.to_bytes(8, "little")
        beacon = bytes([0x2A, len(duplicate)]) + duplicate
        self.session.exchange(f"PUB kvy1.beacon.all.test {len(beacon)}\r\n".encode() + beacon)


@contextmanager
def heartbeats_of(rig: Rig) -> Iterator[Heartbeats]:
    with nats_session(rig.cluster.directory / "frontend.join") as session:
        yield Heartbeats(session)


def test_an_engine_that_stops_answering_is_reported_and_left_running(rig: Rig) -> None:
    cluster = rig.start()
    rig.add("m", "--exec", COMMAND)
    pid = rig.ask()["pid"]
    with heartbeats_of(rig) as heartbeats:
        os.kill(pid, signal.SIGSTOP)
        heartbeats.await_health(SILENT)
        assert "model m: the engine does not answer at /health" in cluster.log()
        os.kill(pid, signal.SIGCONT)
        heartbeats.await_health(HEALTHY)
        assert "model m: the engine works again" in cluster.log()
    assert rig.ask()["pid"] == pid


def test_a_frozen_llama_server_is_reported_though_its_adapter_runs(
    rig: Rig, needs_engine: None
) -> None:
    cluster = rig.start(engine=rig.build / "kvyard-engine-llama")
    cluster.run("model", "add", "m", write_model(rig.directory / "m.gguf"), "--threads", "1")
    cluster.run("model", "load", "m")
    adapter = rig.replicas()[0]["pid"]
    lists = Path(f"/proc/{adapter}/task").glob("*/children")
    [server] = [int(pid) for children in lists for pid in children.read_text().split()]
    with heartbeats_of(rig) as heartbeats:
        os.kill(server, signal.SIGSTOP)
        heartbeats.await_health(SILENT)
        os.kill(server, signal.SIGCONT)
        heartbeats.await_health(HEALTHY)
    assert rig.ask(prompt="hi", max_tokens=1)["choices"] and rig.replicas()[0]["pid"] == adapter


def test_an_engine_that_works_is_busy_and_one_that_answers_503_is_silent(rig: Rig) -> None:
    rig.start()
    rig.add("m", "--exec", COMMAND)
    pid = rig.ask()["pid"]
    with heartbeats_of(rig) as heartbeats, ThreadPoolExecutor() as pool:
        rig.gate("deaf")
        try:
            answer = pool.submit(rig.ask, spin=True)
            heartbeats.await_health(BUSY)
        finally:
            rig.gate("deaf", False)
        assert answer.result()["pid"] == pid
        rig.gate("sick")
        heartbeats.await_health(SILENT)
    assert len(rig.starts()) == 1


def test_a_stream_whose_engine_dies_ends_in_an_error_event(rig: Rig) -> None:
    cluster = rig.start()
    rig.add("m", "--exec", COMMAND)
    with cluster.post("/v1/completions", {"model": "m", "stream": True, "events": 3}) as reply:
        whole = reply.read()
    assert whole.count(b"data: ") == 3 and b"error" not in whole
    with cluster.post("/v1/completions", {"model": "m", "stream": True}) as reply:
        reply.readline()
        os.kill(rig.starts()[0][0], signal.SIGKILL)
        last = reply.read().split(b"data: ")[-1]
    assert json.loads(last)["error"]["type"] == "server_error"


def test_a_binary_reply_whose_engine_dies_does_not_look_whole(rig: Rig) -> None:
    cluster = rig.start()
    rig.add("m", "--exec", COMMAND)
    with cluster.post("/v1/completions", {"model": "m", "binary": 4000}) as reply:
        os.kill(rig.starts()[0][0], signal.SIGKILL)
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            reply.read()


def test_busy_replicas_share_their_heartbeats(rig: Rig) -> None:
    cluster = rig.start()
    rig.gate("open-ended")
    with ExitStack() as stack:
        for name in "abcdef":
            rig.add(name, "--exec", COMMAND)
            stack.enter_context(cluster.post("/v1/completions", {"model": name} | ONE_EVENT))
        start = time.monotonic()
        heartbeats = stack.enter_context(heartbeats_of(rig))
        heard: list[bytes] = []
        wait_for(lambda: heard.extend(heartbeats.take()) or len(heard) >= 12, "heartbeats")
        # Four a second for each replica would be 24.
        assert len(heard) <= 4 * (time.monotonic() - start) + 4
    assert len(field(heard[-1], REPLICAS)) == 6


def test_a_worker_that_is_named_a_duplicate_exits_without_saying_that_the_node_left(
    rig: Rig,
) -> None:
    cluster = rig.start()
    worker = rig.reconfigure("w1")
    with heartbeats_of(rig) as heartbeats:
        [boot] = field(wait_for(heartbeats.take, "a heartbeat")[-1], BOOT)
        heartbeats.name_duplicate("w1", boot ^ 1)
        heartbeats.name_duplicate("w2", boot)
        for _ in range(2):
            wait_for(heartbeats.take, "a heartbeat")
        assert worker.poll() is None
        heartbeats.name_duplicate("w1", boot)
        assert worker.wait(60) == 1
        assert not any(field(beat, LEAVING) for beat in heartbeats.take())
    assert "another worker already runs as node w1" in cluster.log()


def test_hung_shared_storage_holds_up_only_the_restart_that_needs_it(rig: Rig) -> None:
    shared = rig.directory / "shared"
    shared.mkdir()
    cluster = rig.start(shifted=True, shared_roots=shared)
    for name in ("m", "unloaded"):
        (shared / name).write_text(name)
        cluster.run("model", "add", name, shared / name, "--exec", COMMAND)
    rig.add("local", "--exec", COMMAND)
    pids = {name: rig.ask(name)["pid"] for name in ("m", "unloaded", "local")}
    rig.gate("hung")
    try:
        for name in ("m", "unloaded"):
            os.kill(pids[name], signal.SIGKILL)
            rig.await_phase("loading", name)
        wait_for((rig.gates / "scanning").exists, "the scan")
        os.kill(pids["local"], signal.SIGKILL)
        wait_for(lambda: len(rig.starts()) == 4, "the restart from a local copy")
        assert rig.ask("local")["pid"] == rig.starts()[3][0]
        cluster.run("model", "unload", "unloaded")
        assert len(rig.starts()) == 4
    finally:
        rig.gate("hung", False)
    assert rig.ask()["pid"] == rig.starts()[4][0]


def test_a_worker_that_waits_for_its_engine_to_exit_asks_no_frontend_for_a_block(rig: Rig) -> None:
    cluster = rig.start()
    rig.kill("w1")
    worker = rig.restart("w1")
    rig.add("m", "--exec", COMMAND)
    engine = rig.ask()["pid"]
    get = ["block", "get", "--url", cluster.node("w1")["local_url"], "--tokens", "1"]
    os.kill(engine, signal.SIGSTOP)
    with heartbeats_of(rig) as heartbeats:
        worker.terminate()
        wait_for(lambda: any(field(beat, LEAVING) for beat in heartbeats.take()), "its leaving")
    # No answer could come, so a call would still be open when the worker frees its caller.
    client = rig.spawn(cluster.program, *get)
    with suppress(subprocess.TimeoutExpired):
        client.wait(0.7)
    os.kill(engine, signal.SIGKILL)
    assert worker.wait(60) == 0
