"""Adding, draining and revoking nodes, and what their credentials allow."""

import json
import os
import re
import signal
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from cluster import wait_for
from link_reference import Link, Peer, dial, prefix_of
from nats_client import nats_session
from rig import refusal
from surface import message_types


def test_a_node_joins_with_one_file_and_its_labels_place_models(rig):
    cluster = rig.start(workers=0)
    join, _ = rig.enlist(" Orin-1 ", "--label", "Site = Lab", "--label", "gpu=orin")
    assert join.stat().st_mode & 0o077 == 0
    assert not {"admin_key", "ca_key", "nats_secret"} & json.loads(join.read_text()).keys()
    assert cluster.node("orin-1")["admin_labels"] == ["site=lab", "gpu=orin"]
    rig.add("m", "--selector", "gpu=orin")
    assert rig.ask()["node"] == "orin-1"


def test_a_removed_node_is_cut_off_even_after_a_restart_of_everything(rig):
    cluster = rig.start(workers=0)
    join, worker = rig.enlist("a")
    assert cluster.report("node", "rm", "A")["revoked_in_nats"]
    assert worker.wait(60) == 1 and "refuses these credentials" in cluster.log()
    assert cluster.report("node", "ls") == []
    cluster.stop()
    cluster.start()
    again = cluster.run("worker", "--join", join, "--nats-url", rig.nats_url(), check=False)
    assert again.returncode == 1 and "the node was removed" in again.stderr
    rig.enlist("a", "--replace")


def tenant_known_to(cluster, join):
    """The tenant `default`, from the next table that is sent to this node."""
    with nats_session(join) as node:
        node.say(f"SUB kvy1.worker.{join.stem}.* 1")
        cluster.run("tenant", "set", "default", "--max-pins=99")
        heard = node.exchange(b"PONG")
    for head in re.finditer(rb"MSG kvy1\S+ 1 \S+ (\d+)\r\n", heard):
        frame = heard[head.end() :][: int(head[1])]
        if b"BEGIN CERTIFICATE" in frame:
            table = frame[2 + int.from_bytes(frame[:2], "little") :]
            return message_types()["kvy.TenantTable"].FromString(table).tenants[0]
    raise AssertionError("no table was sent")


def test_the_certificate_and_peer_key_of_a_removed_node_pull_nothing(rig, tmp_path):
    cluster = rig.start(workers=2, encryption="always")
    identity, prefix = {"model": "m", "abi": "a", "dtype": "f16"}, prefix_of([1])
    join = json.loads((cluster.directory / "w2.join").read_text())
    (tmp_path / "w2.pem").write_text(join["certificate"] + join["key"])
    stranger, member = (ssl.create_default_context(cadata=join["ca"]) for _ in range(2))
    member.load_cert_chain(tmp_path / "w2.pem")

    def connect(context):
        return context.wrap_socket(dial(rig.address("w1")), server_hostname="w1.member.kvyard")

    with closing(Link(connect(stranger), cluster.api_key, identity)) as client:
        client.put(prefix, b"payload")
    tenant = tenant_known_to(cluster, cluster.directory / "w2.join")
    with closing(Peer(connect(stranger), tenant, identity)) as peer:
        assert not peer.admitted
    with closing(Peer(connect(member), tenant, identity)) as peer:
        assert peer.pull(prefix) == b"payload"
        cluster.run("node", "rm", "w2")
        wait_for(lambda: peer.pull(prefix) is None, "the open link to be refused")
    with closing(Peer(connect(member), tenant, identity)) as peer:
        assert not peer.admitted
    current = tenant_known_to(cluster, cluster.directory / "w1.join")
    with closing(Peer(connect(member), current, identity)) as peer:
        assert peer.pull(prefix) == b"payload"  # so the key is what ended


def test_the_peer_key_of_a_node_that_lost_a_tenants_label_pulls_nothing(rig):
    cluster = rig.start(workers=2, encryption="never")
    identity, prefix = {"model": "m", "abi": "a", "dtype": "f16"}, prefix_of([1])
    for node in ("w1", "w2"):
        cluster.run("node", "set", node, "--label", "region=eu")
    cluster.run("tenant", "set", "default", "--selector", "region=eu")
    with closing(Link(dial(rig.address("w1")), cluster.api_key, identity)) as client:
        client.put(prefix, b"payload")
    kept = tenant_known_to(cluster, cluster.directory / "w2.join")

    def is_admitted():
        with closing(Peer(dial(rig.address("w1")), kept, identity)) as peer:
            return peer.admitted

    assert is_admitted()
    cluster.run("node", "set", "w2", "--label", "region=us")
    wait_for(lambda: not is_admitted(), "the key to be replaced")


def test_a_worker_whose_certificate_expired_while_it_was_away_gets_another(rig, tmp_path):
    cluster = rig.start(workers=0, encryption="always", certificate_lifetime="6s")
    cluster.run("node", "add", "a", "--output", tmp_path / "a.join")
    pem = json.loads((tmp_path / "a.join").read_text())["certificate"].encode()
    expired = ["openssl", "x509", "-noout", "-checkend", "0"]
    wait_for(lambda: subprocess.run(expired, input=pem, capture_output=True).returncode, "its end")
    rig.join(tmp_path / "a.join")
    put = ["block", "put", "--url", cluster.node("a")["data_url"], "--tokens", "1"]
    assert cluster.report(*put)["status"] == "OK"


def test_a_lost_admin_key_is_replaced_and_no_earlier_one_comes_back(rig):
    cluster = rig.start(workers=0)
    path = cluster.directory / "frontend.join"
    original = json.loads(path.read_text())

    def restart_with(key):
        path.write_text(json.dumps(original | {"admin_key": key}))
        return rig.restart("frontend")

    lost = cluster.report("admin", "rotate")["admin_key"]
    rig.kill("frontend")
    for unfit in ("admin", "a-long-key-with-a-pasted-space "):
        path.write_text(json.dumps(original | {"admin_key": unfit}))
        assert "16 to 255 ASCII" in cluster.run("frontend", "--join", path, check=False).stderr
    cluster.exports["KVYARD_ADMIN_KEY"] = chosen = os.urandom(24).hex()
    frontend = restart_with(chosen)
    cluster.exports["KVYARD_ADMIN_KEY"] = cluster.report("admin", "rotate")["admin_key"]
    frontend.terminate()
    frontend.wait(60)
    restart_with(original["admin_key"])  # as from the directory of `init`
    for key in (original["admin_key"], lost, chosen):
        assert refusal(cluster.get, "/admin/v1/nodes", key)[0] == 401


def test_replacing_a_join_file_revokes_the_old_one(rig, tmp_path):
    cluster = rig.start(workers=0)
    join, old = rig.enlist("a")
    kept = join.read_text()
    refused = cluster.run("node", "add", "a", "--output", tmp_path / "other", check=False)
    assert "--replace" in refused.stderr and not (tmp_path / "other").exists()
    assert "exists" in cluster.run("node", "add", "b", "--output", join, check=False).stderr
    assert join.read_text() == kept
    cluster.run("node", "add", "a", "--replace", "--output", tmp_path / "new.join")
    assert old.wait(60) == 1
    rig.join(tmp_path / "new.join")


def test_up_gives_a_removed_worker_and_a_rotated_admin_new_credentials(rig):
    cluster = rig.start(workers=1)
    cluster.run("node", "rm", "w1")
    rotated = cluster.report("admin", "rotate")["admin_key"]
    cluster.stop()
    cluster.start()
    assert cluster.node("w1")["state"] == "ready"
    assert refusal(cluster.get, "/admin/v1/nodes", rotated)[0] == 401


def test_a_drained_node_finishes_its_requests_gets_no_more_and_still_gives_blocks(rig):
    cluster = rig.start(workers=2)
    rig.add()
    rig.ask(node="w2")
    tokens = ["--tokens", "1,2"]
    cluster.run("block", "put", "--url", cluster.node("w1")["local_url"], *tokens)
    with cluster.post("/v1/completions", {"model": "m", "stream": True}, node="w1") as running:
        drain = rig.spawn(cluster.program, "node", "drain", "w1")
        wait_for(lambda: cluster.node("w1")["state"] == "draining", "the drain")
        assert {rig.ask(prompt=str(n))["node"] for n in range(12)} == {"w2"}
        assert "w1 is draining" in refusal(rig.ask, node="w1")[1]["message"]
        assert all(b"error" not in running.readline() for _ in range(300))
        assert drain.poll() is None
    assert drain.wait(60) == 0
    pulled = cluster.report("block", "get", "--url", cluster.node("w2")["local_url"], *tokens)
    assert pulled["status"] == "HIT"
    cluster.run("node", "resume", "w1")
    assert rig.ask(node="w1")["node"] == "w1"


@pytest.mark.parametrize("member", ["w1", "frontend"])
def test_sigterm_lets_a_request_finish_and_takes_no_more(rig, member):
    cluster = rig.start()
    rig.add()
    rig.ask()
    rig.gate("wedged")
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(rig.ask)
        wait_for(lambda: cluster.node("w1")["all_requests"], "the request to arrive")
        rig.signal(member, signal.SIGTERM)
        wait_for(lambda: "finishing 1 requests" in cluster.log(), "the drain")
        wait_for(lambda: member != "w1" or cluster.node("w1")["state"] == "draining", "the news")
        assert refusal(rig.ask)[0] == 503
        rig.gate("wedged", False)
        assert answer.result()["node"] == "w1"
    wait_for(lambda: f"{member} exited" in cluster.log(), "its end")


@pytest.fixture(scope="module")
def secure(up_for_module):
    return up_for_module(workers=2, encryption="always")


@pytest.mark.parametrize(
    ("line", "allowed"),
    [
        ("SUB kvy1.worker.w1.* 1", True),
        ("PUB kvy1.blocks.all.w1 0\r\n", True),
        ("SUB kvy1.worker.w2.* 1", False),
        ("SUB kvy1.worker.*.* 1", False),
        ("SUB kvy1.worker.w2.* queue 1", False),
        ("SUB kvy1.frontend.*.* 1", False),
        ("SUB kvy1.heartbeat.all.w2 1", False),
        ("SUB $KV.> 1", False),
        ("SUB _INBOX.> 1", False),
        ("SUB > 1", False),
        ("PUB kvy1.heartbeat.all.w2 0\r\n", False),
        ("PUB kvy1.worker.w2.w1 0\r\n", False),
        ("PUB kvy1.beacon.all.w1 0\r\n", False),
        ("PUB $KV.kvyard.job.6d.w2 0\r\n", False),
        ("PUB $JS.API.STREAM.MSG.GET.KV_kvyard kvy1.worker.w1.x 0\r\n", False),
        ("PUB $JS.API.DIRECT.GET.KV_kvyard kvy1.worker.w1.x 0\r\n", False),
        ("PUB $SYS.REQ.CLAIMS.UPDATE 0\r\n", False),
    ],
)
def test_a_worker_is_confined_to_its_own_subjects(secure, line, allowed):
    with nats_session(secure.directory / "w1.join") as worker:
        assert worker.greeting.count("-ERR") == 0
        assert ("Permissions Violation" not in worker.say(line)) == allowed


def test_nothing_answers_to_a_reply_subject_that_a_worker_names(secure):
    def subjects(text):
        return [line.split()[1] for line in text.splitlines() if line.startswith("MSG ")]

    targets = ["$KV.kvyard.job.6d.w2", "kvy1.worker.w2.forged", "$JS.API.STREAM.PURGE.KV_kvyard"]
    with (
        nats_session(secure.directory / "frontend.join") as watcher,
        nats_session(secure.directory / "w1.join") as worker,
    ):
        watcher.say("SUB kvy1.beacon.all.* 1")
        beacons = wait_for(lambda: subjects(watcher.say("PONG")), "a beacon")
        frontend = beacons[0].rpartition(".")[2]
        watcher.say("UNSUB 1\r\nSUB kvy1.worker.w1.* 2")
        for number, target in enumerate(targets):
            watcher.say(f"SUB {target} {number + 3}")
        # A frame of a stream that the frontend does not know, which it answers with a refusal.
        frame = "\x09\x00\x09stream-1"
        for target in targets:
            worker.say(f"PUB kvy1.frontend.{frontend}.w1 {target} {len(frame)}\r\n{frame}")
        heard = []
        wait_for(lambda: heard.extend(subjects(watcher.say("PONG"))) or len(heard) >= 3, "answers")
    assert set(heard) == {f"kvy1.worker.w1.{frontend}"}


def test_a_heartbeat_with_more_replicas_than_a_worker_can_have_is_ignored(rig, tmp_path):
    cluster = rig.start(workers=0)
    join = tmp_path / "a.join"
    assert "only its own host" in cluster.run("node", "add", "a", "--output", join).stdout
    pem = json.loads(join.read_text())["key"].encode()
    key = subprocess.check_output(["openssl", "pkey", "-pubout", "-outform", "der"], input=pem)
    heartbeat = message_types()["kvy.Heartbeat"](public_key=key, resources={})
    with nats_session(join) as node:
        for count in (129, 128):
            heartbeat.version = f"{count}-replicas"
            del heartbeat.replicas[:]
            for _ in range(count):
                heartbeat.replicas.add(spec_digest=bytes(32), budget={})
            data = heartbeat.SerializeToString()
            node.exchange(b"PUB kvy1.heartbeat.all.a %d\r\n%b" % (len(data), data))
        wait_for(lambda: "online, with kvyard" in cluster.log(), "a heartbeat to count")
    assert "128-replicas" in cluster.log() and "129-replicas" not in cluster.log()


def test_a_file_of_several_authorities_is_read_whole(secure, tmp_path):
    secure.run("init", "--dir", tmp_path)
    both = (tmp_path / "ca.pem").read_text() + (secure.directory / "ca.pem").read_text()
    (tmp_path / "both.pem").write_text(both)
    place = ["--url", secure.node("w1")["data_url"], "--ca", tmp_path / "both.pem"]
    assert secure.report("block", "put", *place, "--tokens", "1")["status"] == "OK"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["add", "a/../b"], "cannot name a node"),
        (["add", "frontend"], "cannot name a node"),
        (["add", "a", "--label", "gpu"], "not a list like"),
        (["add", "a", "--advertise", "two words"], "not an address"),
        (["add", "a", "--advertise", "NATS.member.kvyard"], "the cluster's own"),
        (["add", "a", "--advertise", "0.0.0.0:7000"], "that others dial"),
        (["add", "a", "--output", "/no/such/place"], "cannot write"),
        (["add", "a", "--output", "new/"], "cannot write new/: Is a directory"),
        (["add", "a", "--output", ".", "--replace"], "name of a file"),
        (["add", "a", "--url", "127.0.0.1:1"], "must begin with https://"),
        (["drain", "nope"], "no node named"),
        (["rm", "nope"], "no node named"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(secure, tmp_path, arguments, cause):
    command = [secure.program, "node", *arguments]
    done = subprocess.run(
        command, cwd=tmp_path, env=secure.environment(), capture_output=True, text=True
    )
    assert done.returncode == 1 and cause in done.stderr
    assert not list(tmp_path.iterdir()) and len(secure.report("node", "ls")) == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"kvyard_join": 2}, "newer kvyard"),
        ({"nats_seed": "SUAAAA"}, "nats_seed is damaged"),
        ({"nats_jwt": "eyJ.e.f"}, "refuses these credentials"),
        ({"key": ""}, "has no 'key'"),
        ({"key": "x"}, "not a PEM private key"),
        ({"name": "frontend"}, "not a worker's join file"),
        ({"nats_name": "other.example"}, "not for this address"),
        ({"nats_ca": None}, "not from a trusted CA"),
        ({"nats_url": "nats://127.0.0.1:1"}, "unencrypted"),
        ({"nats_url": "tls://me:secret@127.0.0.1:1"}, "no password"),
    ],
)
def test_a_wrong_join_file_is_named(secure, tmp_path, change, cause):
    join = json.loads((secure.directory / "w1.join").read_text()) | {"listen": "none"} | change
    (tmp_path / "w.join").write_text(json.dumps(join, indent=1), newline="\r\n")
    done = secure.run("worker", "--join", tmp_path / "w.join", check=False)
    assert done.returncode == 1 and cause in done.stderr
    assert "secret" not in done.stderr and "Sanitizer" not in done.stderr
