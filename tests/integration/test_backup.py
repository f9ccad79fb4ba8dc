"""Backing the cluster's state up, and restoring it onto an empty JetStream."""

import itertools
import json
import shutil

import pytest
from cluster import wait_for
from nats_client import nats_session
from rig import refusal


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
