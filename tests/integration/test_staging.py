"""How a checkpoint's bytes reach a worker, and what happens when something on the way fails."""

import filecmp
import itertools
import json
import os
import re
import shutil
import signal
import socket
import subprocess
from contextlib import suppress

import pytest
from cluster import wait_for
from staging_rig import (
    CHUNK,
    MIB,
    WINDOW,
    Dam,
    Relay,
    counters,
    engine_path,
    overwrite,
    random_file,
    reroute,
    staged_bytes,
    start_load,
    throttle,
)

SIZE = 24 * CHUNK


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    path = random_file(tmp_path_factory.mktemp("weights") / "m.bin", SIZE)
    yield path
    path.unlink()


@pytest.fixture
def relay():
    made = []

    def make(**options):
        made.append(Relay(**options))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture(autouse=True)
def no_copies_left(tmp_path):
    yield
    for cache in tmp_path.glob("cluster*/w*/checkpoints"):
        shutil.rmtree(cache)


def start(rig, path, **settings):
    cluster = rig.start(**settings)
    cluster.run("model", "add", "m", path)
    return cluster


def load(rig, path, node="w1"):
    rig.cluster.run("model", "load", "m", "--node", node)
    assert filecmp.cmp(engine_path(rig, node=node), path, shallow=False)
    return counters(rig, node)


def dammed_load(rig, relay, chunks):
    """Leaves w1 stuck part of the way, and returns the dam and the waiting client."""
    dam = Dam(chunks)
    worker = reroute(rig, relay(shape=dam))
    client = start_load(rig)
    wait_for(lambda: dam.left <= 0 and staged_bytes(rig) >= chunks * CHUNK - WINDOW, "the dam")
    return dam, worker, client


@pytest.mark.parametrize(("over", "path"), [("any", "from_frontend"), ("NATS", "from_nats")])
def test_a_checkpoint_is_sent_once_and_a_new_revision_only_where_it_differs(
    rig, tmp_path, over, path
):
    size = 3 * CHUNK + 5
    file = random_file(tmp_path / "m.bin", size)
    cluster = start(rig, file, staging_over=over)
    first = load(rig, file)
    assert first == dict.fromkeys(first, 0) | {"sent_by_frontend": size, path: size}

    cluster.run("model", "unload", "m")
    assert load(rig, file) == first

    overwrite(file, CHUNK + 7)
    cluster.run("model", "add", "m", file)
    assert load(rig, file)["sent_by_frontend"] == size + CHUNK


def test_a_wrong_way_to_stage_is_named(kvyard, tmp_path):
    command = [kvyard, "up", "--dir", tmp_path, "--workers", "1", "--staging-over", "pigeon"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode != 0
    assert "KVYARD_STAGING_OVER): 'pigeon' is not any or nats" in done.stderr


def test_four_workers_at_once_cost_the_frontend_little_more_than_one(rig, weights):
    start(rig, weights, workers=4)
    nodes = ["w1", "w2", "w3", "w4"]
    assert [client.wait(120) for client in [start_load(rig, node) for node in nodes]] == [0] * 4
    counts = [load(rig, weights, node) for node in nodes]
    assert SIZE <= sum(count["sent_by_frontend"] for count in counts) <= 1.5 * SIZE
    assert sum(count["from_peers"] for count in counts) >= 2.5 * SIZE


def test_a_peer_that_is_still_staging_gives_what_it_has_and_is_not_waited_for(rig, relay, weights):
    start(rig, weights, workers=2)
    dam, _, client = dammed_load(rig, relay, 10)
    had = staged_bytes(rig)
    count = load(rig, weights, "w2")
    assert count["from_peers"] >= had > 0
    assert count["sent_by_frontend"] > 0
    dam.opened.set()
    assert client.wait(120) == 0


def test_a_worker_restricted_to_nats_sends_nothing_to_its_peers(rig, tmp_path):
    file = random_file(tmp_path / "m.bin", 2 * CHUNK)
    start(rig, file, workers=2)
    rig.kill("w1")
    rig.restart("w1", "--staging-over", "nats")
    load(rig, file)
    assert load(rig, file, "w2")["from_frontend"] == 2 * CHUNK


@pytest.mark.parametrize("fault", ["lying", "frozen"])
def test_a_bad_peer_costs_a_fallback_and_not_the_load(rig, tmp_path, fault):
    file = random_file(tmp_path / "m.bin", 10 * CHUNK)
    cluster = start(rig, file, workers=2)
    load(rig, file)
    peer = cluster.node("w1")
    if fault == "lying":
        random_file(engine_path(rig), 10 * CHUNK, seed=1)
    else:
        os.kill(peer["pid"], signal.SIGSTOP)
    count = load(rig, file, "w2")
    os.kill(peer["pid"], signal.SIGCONT)
    assert (count["from_peers"], count["sent_by_frontend"]) == (0, 10 * CHUNK)
    assert f"staging without {peer['data_url']}" in cluster.log()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("refusing", "cannot be reached"), ("slow", "too slow"), ("corrupting", "does not match")],
)
def test_a_bad_direct_link_to_the_frontend_falls_back_to_nats(rig, relay, tmp_path, fault, cause):
    file = random_file(tmp_path / "m.bin", 3 * CHUNK)
    cluster = start(rig, file)
    detour = relay(
        shape=throttle(100_000)
        if fault == "slow"
        else lambda piece: piece[:-1] + bytes([piece[-1] ^ (len(piece) > 1000)])
    )

    def redirect(found):
        detour.target = found[1].decode()
        return b"tcp://" + address.encode()

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}" if fault == "refusing" else detour.address
        reroute(rig, relay(shape=lambda piece: re.sub(rb"tcp://([\d.]+:\d{5})", redirect, piece)))
        count = load(rig, file)
    assert (count["from_frontend"], count["from_nats"]) == (0, 3 * CHUNK)
    assert cause in cluster.log()


@pytest.mark.parametrize(
    ("victim", "over"), [("w1", "any"), ("frontend", "any"), ("frontend", "nats"), ("nats", "nats")]
)
def test_a_transfer_resumes_after_a_kill_and_outlives_its_client(rig, relay, weights, victim, over):
    start(rig, weights, staging_over=over)
    dam, worker, client = dammed_load(rig, relay, 14)
    client.kill()
    had, sent = staged_bytes(rig), counters(rig)["sent_by_frontend"]
    assert 0 < had < SIZE
    if victim == "w1":
        worker.kill()
        worker.wait()
    else:
        rig.kill(victim)
    dam.opened.set()
    rig.restart(victim)

    rig.await_phase("ready")
    count = load(rig, weights)
    if victim == "w1":
        assert 0 < count["from_frontend"] + count["from_nats"] <= SIZE - had
    else:
        assert count["from_frontend"] + count["from_nats"] == SIZE
    assert count["sent_by_frontend"] - (0 if victim == "frontend" else sent) <= SIZE - had


@pytest.mark.parametrize("over", ["any", "nats"])
def test_a_file_that_changes_while_it_is_staged_is_named(rig, relay, weights, tmp_path, over):
    file = shutil.copy(weights, tmp_path / "changing weights.bin")
    cluster = start(rig, file, staging_over=over)
    dam, _, client = dammed_load(rig, relay, 9)
    overwrite(file, SIZE - CHUNK)
    dam.opened.set()
    assert client.wait(120) != 0
    assert re.search(r"changing weights\.bin (have )?changed", cluster.log())
    assert not rig.starts()
    file.unlink()


def test_room_is_checked_first_and_made_by_collecting_unused_checkpoints(rig, tmp_path):
    cluster = rig.start(checkpoint_budget="10MiB")
    for seed, name in enumerate("abc"):
        cluster.run("model", "add", name, random_file(tmp_path / name, CHUNK, seed))
    paths = {name: engine_path(rig, name) for name in "ab"}

    refused = cluster.run("model", "load", "c", check=False)
    assert refused.returncode != 0
    assert "not enough room" in refused.stderr and "KVYARD_CHECKPOINT_BUDGET" in refused.stderr
    assert counters(rig)["from_frontend"] == 2 * CHUNK

    cluster.run("model", "unload", "a")
    assert paths["a"].exists()
    cluster.run("model", "load", "c")
    assert [path.exists() for path in paths.values()] == [False, True]


@pytest.mark.parametrize(
    ("rate", "size"), [(1 << 40, 48 * MIB), (MIB, 6 * MIB)], ids=["fast", "slow"]
)
def test_heartbeats_and_tokens_flow_while_nats_carries_a_checkpoint(
    rig, relay, tmp_path, rate, size
):
    for part in range(12):
        random_file(tmp_path / "parts" / str(part), size // 12, part)
    cluster = start(rig, tmp_path / "parts", staging_over="nats")
    rig.add("talker")
    slow = throttle(rate)
    carried = []
    reroute(rig, relay(shape=lambda piece: carried.append(len(piece)) or slow(piece)))
    cluster.run("model", "load", "talker")
    before = len(cluster.log())

    seen_at = []
    with cluster.post("/v1/completions", {"model": "talker", "stream": True}) as stream:
        client = start_load(rig)
        events = (json.loads(line[6:]) for line in stream if line.startswith(b"data: "))
        for number, event in enumerate(events):
            assert event["n"] == number
            seen_at.append(sum(carried))
            if client.poll() is not None:
                break
    assert client.returncode == 0
    assert any(size / 10 < position < size * 9 / 10 for position in seen_at)
    assert "offline" not in cluster.log()[before:]
    assert counters(rig)["sent_by_frontend"] < size + MIB
    shutil.rmtree(tmp_path / "parts")


def test_a_request_does_not_queue_behind_a_window_of_chunks_on_a_slow_link(rig, relay, weights):
    start(rig, weights, staging_over="nats")
    rig.add("talker")
    slow = throttle(MIB)
    carried = []
    reroute(rig, relay(shape=lambda piece: carried.append(len(piece)) or slow(piece)))
    rig.ask("talker")
    start_load(rig)
    wait_for(lambda: sum(carried) > MIB, "chunks to flow")
    rig.ask("talker")
    # Each chunk that is under way has its own window of frames ahead of a request.
    assert counters(rig)["sent_by_frontend"] - staged_bytes(rig) < 3 * CHUNK


def test_a_stalled_transfer_fails_says_where_and_goes_on_from_there(rig, relay, weights):
    cluster = start(rig, weights, shifted=True)
    dam, _, client = dammed_load(rig, relay, 10)
    hours = itertools.count(1)

    def has_failed():
        # A byte that was still on its way renews the hold, so move the clock more than once.
        rig.shift("frontend", min(next(hours), 23) * 3600)
        with suppress(subprocess.TimeoutExpired):
            return client.wait(1) == 1

    wait_for(has_failed, "the hold to lapse", 60)
    stalled = re.search(r"staging model m to node w1 stalled at (\d+) MiB of 96 MiB", cluster.log())
    assert stalled and int(stalled[1]) > 0
    dam.opened.set()
    assert load(rig, weights)["from_nats"] < 1.5 * SIZE
