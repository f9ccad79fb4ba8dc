"""Backing the cluster's state up, and restoring it onto an empty JetStream."""

import hashlib
import itertools
import json
import re
import shutil
from pathlib import Path

import pytest
import surface
from cluster import nats_server, wait_for
from nats_client import nats_session
from rig import Rig, refusal


def lose_jetstream(rig):
    rig.kill("frontend")
    rig.kill("nats")
    shutil.rmtree(rig.cluster.directory / "nats")
    rig.restart("nats")


def test_a_restore_brings_everything_back_and_running_workers_obey_it(rig, tmp_path):
    cluster = rig.start()
    backup, join = tmp_path / "état 1.json", ["--join", cluster.directory / "frontend.join"]
    rig.add()
    engine = rig.ask()["pid"]
    key = cluster.report("tenant", "add", "Ünï", "--max-requests", "3")["api_key"]
    for pins in range(12):  # so that the worker has seen a revision above the new bucket's
        cluster.run("tenant", "set", "default", f"--max-pins={100 + pins}")
    block = ["--url", cluster.node("w1")["local_url"], "--tokens", "1"]
    cluster.run("block", "put", *block, key=key)
    cluster.run("node", "add", "gone", "--output", tmp_path / "gone.join")
    cluster.run("node", "rm", "gone")
    cluster.exports["KVYARD_ADMIN_KEY"] = cluster.report("admin", "rotate")["admin_key"]
    tenants = cluster.report("tenant", "ls")
    saved = cluster.report("backup", backup, *join)
    assert saved == {"tenants": 2, "models": 1, "nodes": 2, "admin_keys": 1}
    assert backup.stat().st_mode & 0o077 == 0 and key not in backup.read_text()
    assert "name of a file" in cluster.run("backup", tmp_path, *join, check=False).stderr
    assert "a frontend is running" in cluster.run("restore", backup, *join, check=False).stderr

    lose_jetstream(rig)
    kept = backup.read_text()
    assert "left alone" in cluster.run("backup", backup, *join, check=False).stderr
    assert backup.read_text() == kept
    backup.write_text(kept, newline="\r\n")
    for _ in range(2):  # as after a failure
        assert cluster.report("restore", backup, *join) == saved
    rig.restart("frontend")

    assert sorted(cluster.report("tenant", "ls"), key=str) == sorted(tenants, key=str)
    wait_for(lambda: cluster.node("w1")["state"] == "ready", "w1 to be heard")
    assert rig.ask()["pid"] == engine
    assert cluster.report("block", "get", *block, key=key)["status"] == "HIT"
    assert cluster.report("tenant", "rotate", "Ünï")["unconfirmed"] == []
    assert cluster.report("block", "get", *block, key=key, check=False)["status"] == "UNAUTHORIZED"
    assert refusal(rig.ask, key=key)[0] == 401
    cluster.run("model", "unload", "m")
    assert rig.ask()["pid"] != engine
    removed = rig.spawn(cluster.program, "worker", "--join", tmp_path / "gone.join")
    assert removed.wait(90) == 1


def test_without_a_restore_a_running_worker_says_so_and_stops_honouring_old_keys(rig):
    cluster = rig.start(shifted=True)
    lookup = ["block", "lookup", "--url", cluster.node("w1")["local_url"], "--tokens", "1"]
    with nats_session(cluster.directory / "w1.join") as node:
        node.say("SUB kvy1.beacon.all.* 1")
        wait_for(lambda: "MSG" in node.say("PONG"), "a beacon")
    lose_jetstream(rig)
    (cluster.directory / "frontend/high-water").unlink()
    rig.restart("frontend")
    steps = itertools.count()

    def has_warned():
        rig.shift("w1", min(next(steps) // 4, 600))
        return "JetStream has lost its data" in cluster.log()

    wait_for(has_warned, "the warning")
    assert cluster.report(*lookup, check=False)["status"] == "MISS_ABSENT"
    rig.shift("w1", 3600)
    assert cluster.report(*lookup, check=False)["status"] == "MISS_UNAVAILABLE"


def test_a_restore_overwrites_nothing(rig, tmp_path):
    cluster = rig.start(workers=0)
    backup, join = tmp_path / "backup", ["--join", cluster.directory / "frontend.join"]
    cluster.run("backup", backup, *join)
    cluster.run("tenant", "set", "default", "--max-pins=7")
    rig.kill("frontend")
    assert (
        "'default' among its tenants" in cluster.run("restore", backup, *join, check=False).stderr
    )
    rig.restart("frontend")
    assert cluster.report("tenant", "ls")[0]["max_pins"] == 7


def add_removed_nodes(backup: Path, nodes: int, revoked: int) -> None:
    """As 0.1.0 would have saved them, with that many revocations in all."""
    document = json.loads(backup.read_text())
    del document["revocation_floors"]
    kind = surface.message_types()["kvy.Node"]
    for number in range(nodes):
        users = [f"U{each:055}" for each in range(number, revoked, nodes)]
        text = kind(name=f"n{number}", removed=True, revoked=users).SerializeToString().hex()
        digest = hashlib.sha256(text.encode()).hexdigest()
        document["nodes"].append({"message": text, "sha256": digest})
    backup.write_text(json.dumps(document))


def entries_in_bucket(join: Path) -> int:
    with nats_session(join) as session:
        heard = session.say("SUB answer 1\r\nPUB $JS.API.STREAM.INFO.KV_kvyard answer 0\r\n")
        if "MSG" not in heard:
            heard = wait_for(lambda: session.say("PONG"), "the stream's state")
    return int(re.search(r'"messages":(\d+)', heard)[1])


def test_old_revocations_and_tombstones_are_forgotten_and_stay_in_force(
    rig: Rig, kvyard: Path, tmp_path: Path
) -> None:
    rig.nats_server = nats_server(kvyard)
    cluster = rig.start(workers=0, shifted=True, nats_server=rig.nats_server)
    backup, join = tmp_path / "backup", cluster.directory / "frontend.join"

    def is_refused(name: str) -> bool:
        with nats_session(tmp_path / name) as session:
            return "Authorization Violation" in session.greeting

    for name in ("gone", "veteran"):
        cluster.run("node", "add", name, "--output", tmp_path / name)
    cluster.run("node", "rm", "gone")
    cluster.run("backup", backup, "--join", join)
    add_removed_nodes(backup, nodes=1100, revoked=8191)
    lose_jetstream(rig)
    cluster.run("restore", backup, "--join", join)
    frontend = rig.restart("frontend")
    wait_for(lambda: is_refused("gone"), "the longest list to reach NATS")

    cluster.run("node", "add", "young", "--output", tmp_path / "young")
    assert "add veteran --replace" in cluster.run("node", "rm", "young", check=False).stderr
    cluster.run("node", "add", "veteran", "--replace", "--output", tmp_path / "veteran2")
    wait_for(lambda: cluster.report("backup", backup, "--join", join)["nodes"] == 2, "erasure", 120)
    assert len(json.loads(backup.read_text())["revocation_floors"]) == 1
    assert cluster.report("node", "rm", "young")["revoked_in_nats"]
    names = ["gone", "veteran", "young", "veteran2"]
    assert [is_refused(name) for name in names] == [True, True, True, False]

    assert entries_in_bucket(join) > 1100
    (rig.gates / "draft").write_text("7200")
    (rig.gates / "draft").rename(rig.gates / str(frontend.pid))
    # The newest 1,024 tombstones, two nodes, a tenant, the floor and the origin.
    wait_for(lambda: entries_in_bucket(join) == 1024 + 5, "the sweep", 120)
    cluster.run("tenant", "add", "later")
    assert "lost records" not in cluster.log()

    # The JWT of a frontend from 0.1.0 is below the floor too.
    frontend.terminate()
    frontend.wait(60)
    old = json.loads((tmp_path / "gone").read_text())["nats_jwt"]
    join.write_text(json.dumps(json.loads(join.read_text()) | {"nats_jwt": old}))
    rig.restart("frontend")
    rig.join(tmp_path / "veteran2")


@pytest.fixture(scope="module")
def backed_up(up_for_module):
    cluster = up_for_module(workers=0)
    join = ["--join", cluster.directory / "frontend.join"]
    cluster.run("backup", cluster.directory / "backup", *join)
    return cluster, join, (cluster.directory / "backup").read_text()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[:-30], "not plain UTF-8 JSON"),
        (lambda text: text.replace(b"default".hex(), b"defaulx".hex()), "entry 1 of 'tenants'"),
        (lambda text: json.dumps(json.loads(text) | {"nodes": 1}), "has no 'nodes'"),
        (lambda text: json.dumps(json.loads(text) | {"kvyard_backup": 2}), "newer kvyard"),
    ],
)
def test_a_damaged_backup_is_named(backed_up, tmp_path, spoil, cause):
    cluster, join, text = backed_up
    (tmp_path / "spoilt").write_text(spoil(text))
    done = cluster.run("restore", tmp_path / "spoilt", *join, check=False)
    assert done.returncode == 1 and cause in done.stderr and "Sanitizer" not in done.stderr
