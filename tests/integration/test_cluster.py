"""`kvyard up`, its members and the admin commands."""

import os
import signal
import socket
import subprocess
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import Cluster, wait_for
from rig import ENGINE, is_running, refusal


def status_of(cluster, path):
    try:
        return cluster.get(path) and 200
    except urllib.error.HTTPError as error:
        return error.code


def test_the_same_directory_resumes_with_its_ports_keys_and_models(rig):
    cluster = rig.start(workers=2)
    key = cluster.report("tenant", "add", "acme")["api_key"]
    rig.add()
    rig.ask()
    nodes, exports = cluster.report("node", "ls"), cluster.exports
    pids = [rig.member_pid(name) for name in ("nats", "frontend", "w1", "w2")]
    process = cluster.process

    cluster.stop()
    assert process.returncode == 0
    assert not (cluster.directory / "env").exists()
    assert not any(map(is_running, [*pids, rig.starts()[0][0]]))

    cluster.start()
    assert cluster.exports == exports
    assert [n["data_url"] for n in cluster.report("node", "ls")] == [n["data_url"] for n in nodes]
    assert rig.ask(key=key)["pid"] == rig.starts()[1][0]


def test_a_port_that_was_taken_meanwhile_is_replaced(up):
    cluster = up(workers=1)
    old = cluster.url
    cluster.stop()
    with socket.create_server(("127.0.0.1", int(old.rpartition(":")[2]))):
        assert cluster.start().url != old
        assert cluster.node("w1")["state"] == "ready"


def test_a_long_directory_with_spaces_and_accents_works(rig, kvyard, tmp_path):
    directory = tmp_path / ("größe 'x' $HOME " * 9 + "d")
    settings = {"KVYARD_ENGINE": str(ENGINE), "KVYARD_ENGINE_ENV": "GATES"}
    with Cluster(kvyard, directory, 1, settings) as rig.cluster:
        rig.add()
        assert rig.ask()["node"] == "w1"


def test_a_directory_in_use_is_refused_and_keeps_its_env(up, kvyard):
    cluster = up(workers=0)
    done = cluster.run("up", "--dir", cluster.directory, check=False)
    assert done.returncode == 1 and "in use" in done.stderr
    assert (cluster.directory / "env").exists()


def test_children_do_not_outlive_a_killed_up(rig):
    cluster = rig.start()
    pids = [rig.member_pid(name) for name in ("nats", "frontend", "w1")]
    cluster.process.kill()
    wait_for(lambda: not any(map(is_running, pids)), "the children to stop", 60)


def test_a_dead_worker_is_routed_around_and_can_come_back(rig):
    cluster = rig.start(workers=2)
    rig.add()
    for node in ("w1", "w2"):
        rig.ask(node=node)
    rig.kill("w1")
    assert {rig.ask(prompt=str(n))["node"] for n in range(8)} == {"w2"}
    wait_for(lambda: cluster.node("w1")["state"] == "offline", "w1 to be offline")
    assert "w1 is offline" in refusal(rig.ask, node="w1")[1]["message"]
    rig.restart("w1")
    assert rig.ask(node="W1")["node"] == "w1"


def test_the_cluster_rides_out_a_restart_of_nats(rig):
    cluster = rig.start()
    rig.add()
    pid = rig.ask()["pid"]
    rig.kill("nats")
    wait_for(lambda: status_of(cluster, "/readyz") == 503, "readiness to end")
    assert status_of(cluster, "/healthz") == 200
    assert "NATS" in cluster.run("tenant", "add", "a", check=False).stderr
    rig.restart("nats")
    wait_for(lambda: cluster.run("tenant", "add", "a", check=False).returncode == 0, "JetStream")
    wait_for(lambda: cluster.node("w1")["state"] == "ready", "w1")
    assert rig.ask()["pid"] == pid


def test_keys_are_stored_hashed_and_never_logged(up):
    cluster = up(workers=1)
    key = cluster.report("tenant", "add", "acme")["api_key"]
    cluster.stop()
    stored = b"".join(p.read_bytes() for p in cluster.directory.rglob("*") if p.is_file())
    assert b"acme" in stored and key.encode() not in stored
    assert not any(k in cluster.log() for k in (key, cluster.api_key))
    assert all(p.stat().st_mode & 0o077 == 0 for p in cluster.directory.iterdir() if p.is_file())


def test_keys_rotate_and_end_with_their_tenant(up):
    cluster = up(workers=1)
    old = cluster.report("tenant", "add", " Ünï/code.* ")["api_key"]
    assert "already" in cluster.run("tenant", "add", "Ünï/CODE.*", check=False).stderr
    new = cluster.report("tenant", "rotate", "Ünï/code.*")["api_key"]
    assert refusal(cluster.get, "/v1/models", old)[0] == 401
    assert cluster.get("/v1/models", new)["data"] == []
    cluster.run("tenant", "rm", "Ünï/code.*")
    assert refusal(cluster.get, "/v1/models", new)[0] == 401
    assert [tenant["name"] for tenant in cluster.report("tenant", "ls")] == ["default"]


def test_admin_and_tenant_keys_open_different_doors(up):
    cluster = up(workers=0)
    admin = cluster.exports["KVYARD_ADMIN_KEY"]
    for path, key in [("/admin/v1/nodes", cluster.api_key), ("/v1/models", admin)]:
        assert refusal(cluster.get, path, key)[0] == 401
        assert refusal(cluster.get, path)[0] == 401


def test_quotas_change_one_at_a_time(up):
    cluster = up(workers=1)
    cluster.run("tenant", "add", "acme", "--max-bytes", "1.5 gib", "--max-pins", "7")
    changed = cluster.report("tenant", "set", "acme", "--max-pins", "0")
    assert (changed["max_bytes"], changed["max_pins"], changed["unconfirmed"]) == (3 << 29, 0, [])


@pytest.fixture(scope="module")
def idle(up_for_module):
    return up_for_module(workers=1, engine=ENGINE)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["model", "load", "nope"], "no model named 'nope'"),
        (["model", "add", "m", "/no/such.gguf"], "/no/such.gguf"),
        (["model", "add", "a\nb", __file__], "control characters"),
        (["model", "add", "m", __file__, "--slots", "999"], "from 0 to 128"),
        (["model", "add", "m", __file__, "--gpu-layers", "many"], "'many'"),
        (["model", "add", "m"], "NAME PATH"),
        (["tenant", "add", b"\xff"], "UTF-8"),
        (["tenant", "purge", "nope"], "no tenant named"),
        (["node", "ls", "--url", "http://127.0.0.1:1"], "cannot reach the frontend"),
        (["node", "ls", "--admin-key", "wrong"], "admin key"),
        (["node", "ls", "--colour"], "unknown option --colour"),
        (["worker", "--join", __file__], "not plain UTF-8 JSON"),
    ],
)
def test_a_mistake_is_named(idle, arguments, cause):
    done = idle.run(*arguments, check=False)
    assert done.returncode != 0 and cause in done.stderr and done.stdout == ""


def test_values_are_taken_as_people_paste_them(idle, kvyard):
    env = {
        "KVYARD_URL": f" {idle.url}/v1/\r",
        "KVYARD_ADMIN_KEY": idle.exports["KVYARD_ADMIN_KEY"] + "\r\n",
    }
    assert "w1" in subprocess.check_output([kvyard, "node", "ls"], env=env, text=True)


def test_a_name_is_not_given_to_other_files_by_accident(idle, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    idle.run("model", "add", "Org/Model", tmp_path / "a")
    assert "--replace" in idle.run("model", "add", "org/model", tmp_path / "b", check=False).stderr
    idle.run("model", "add", "org/model", tmp_path / "b", "--replace")
    assert idle.get("/v1/models/ORG/model", idle.api_key)["id"] == "Org/Model"
    assert "w9" in idle.run("model", "load", "org/model", "--node", "w9", check=False).stderr
    idle.run("model", "rm", "org/model")
    assert idle.report("model", "ls") == []


def test_a_node_without_an_engine_says_so(rig, tmp_path):
    (tmp_path / "not-a-program").touch()
    rig.start(engine=tmp_path / "not-a-program")
    rig.add()
    assert "no kvyard-engine-llama" in refusal(rig.ask)[1]["message"]


def test_a_paused_worker_goes_offline_and_returns(rig):
    cluster = rig.start()
    worker = rig.member_pid("w1")
    os.kill(worker, signal.SIGSTOP)
    wait_for(lambda: cluster.node("w1")["state"] == "offline", "w1 to go")
    assert cluster.report("tenant", "purge", "default")["unconfirmed"] == ["w1"]
    os.kill(worker, signal.SIGCONT)
    wait_for(lambda: cluster.node("w1")["state"] == "ready", "w1 to return")


def test_tenants_added_through_two_frontends_at_once_all_reach_the_worker(rig):
    cluster = rig.start()
    urls = [rig.second_frontend(), cluster.url]
    with ThreadPoolExecutor(8) as pool:
        added = pool.map(
            lambda n: cluster.report("tenant", "add", f"t{n}", "--url", urls[n % 2]), range(8)
        )
    put = ["block", "put", "--url", cluster.node("w1")["local_url"], "--tokens", "1"]
    assert {cluster.report(*put, key=tenant["api_key"])["status"] for tenant in added} == {"OK"}
    for url in urls:
        wait_for(lambda u=url: len(cluster.report("tenant", "ls", "--url", u)) == 9, "the mirror")


def test_with_the_frontend_gone_a_worker_still_hits_and_misses(rig):
    cluster = rig.start()
    block = ["--url", cluster.node("w1")["local_url"], "--tokens"]
    cluster.run("block", "put", *block, "1")
    rig.kill("frontend")
    statuses = [cluster.report("block", "lookup", *block, tokens)["status"] for tokens in "12"]
    assert statuses == ["HIT", "MISS_ABSENT"]
