"""Sick engines and workers leave routing, and their requests are answered elsewhere."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import wait_for
from rig import COMMAND, refusal


def start_pair(rig):
    """Two replicas, of which the one on w1 has gates of its own."""
    rig.start(workers=2)
    gates = rig.own_gates("w1")
    rig.add("m", "--exec", COMMAND, "--min-replicas", "2", "--env-on", f"node=w1:GATES={gates}")
    wait_for(lambda: rig.nodes_of() == ["w1", "w2"], "the replicas", 60)
    return gates


def replica_on(rig, node):
    return next(replica for replica in rig.replicas() if replica["node"] == node)


def ask_many(rig, pool):
    return [pool.submit(rig.ask, prompt=f"{number} " + "q" * 600) for number in range(12)]


def test_a_frozen_engine_loses_its_requests_and_gets_no_more(rig):
    start_pair(rig)
    pid = replica_on(rig, "w1")["pid"]
    os.kill(pid, signal.SIGSTOP)
    with ThreadPoolExecutor(12) as pool:
        assert {request.result()["node"] for request in ask_many(rig, pool)} == {"w2"}
    assert "its engine has stopped answering" in rig.cluster.log()
    assert "w1 silent" in rig.cluster.run("model", "ls").stdout
    os.kill(pid, signal.SIGCONT)
    wait_for(lambda: replica_on(rig, "w1")["health"] == "healthy", "the engine to return")
    assert rig.ask(node="w1")["pid"] == pid


def test_a_frozen_engine_that_is_alone_gets_a_stand_in(rig):
    rig.start(workers=2)
    rig.add()
    pid = rig.ask(node="w1")["pid"]
    os.kill(pid, signal.SIGSTOP)
    assert rig.ask()["node"] == "w2"
    os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("status", [503, 429])
def test_a_full_engines_refusal_is_tried_elsewhere_and_else_passed_on(rig, status):
    gates = start_pair(rig)
    (gates / "full").write_text(str(status))
    with ThreadPoolExecutor(12) as pool:
        assert {request.result()["node"] for request in ask_many(rig, pool)} == {"w2"}
    assert f"the engine on node w1 answered {status}" in rig.cluster.log()
    (rig.gates / "full").write_text(str(status))
    assert refusal(rig.ask)[:2] == (status, {"message": "no slot is free"})


def test_a_request_leaves_a_silent_worker_when_routing_does(rig):
    gates = start_pair(rig)
    (gates / "wedged").touch()
    rig.signal("w1", signal.SIGSTOP)
    with ThreadPoolExecutor(12) as pool:
        assert {request.result()["node"] for request in ask_many(rig, pool)} == {"w2"}
    rig.signal("w1", signal.SIGCONT)
    assert "node w1 did not finish the request: its heartbeats have stopped" in rig.cluster.log()


def test_a_second_worker_on_one_join_file_is_refused_by_name(rig):
    cluster = rig.start()
    rig.add("m", "--exec", COMMAND)
    pid = rig.ask()["pid"]
    (rig.directory / "clone").mkdir()
    join = shutil.copy(cluster.directory / "w1.join", rig.directory / "clone")
    flags = "--join", join, "--dir", rig.directory / "clone", "--data-listen", "127.0.0.1:0"
    clone = rig.spawn(cluster.program, "worker", *flags)

    def has_exited():
        assert rig.ask()["pid"] == pid
        return clone.poll() is not None

    wait_for(has_exited, "the clone to exit", 60)
    assert clone.returncode == 1
    assert "two workers run as node w1" in cluster.log()
    assert "another worker already runs as node w1" in cluster.log()
    assert rig.ask()["pid"] == pid


def test_the_jobs_of_a_removed_node_go_with_it(rig):
    cluster = rig.start()
    rig.add()
    rig.ask()
    rig.kill("w1")
    wait_for(lambda: cluster.node("w1")["state"] == "offline", "w1 to go")
    assert cluster.report("model", "unload", "m")["unconfirmed"] == ["w1"]
    assert cluster.report("model", "ls")[0]["jobs"] == 1
    cluster.run("node", "rm", "w1")
    wait_for(lambda: cluster.report("model", "ls")[0]["jobs"] == 0, "the job to go")
