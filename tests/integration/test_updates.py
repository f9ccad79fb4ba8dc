"""Rolling updates, rollback and drains: a model stays served while it changes or moves."""

import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from cluster import wait_for
from rig import COMMAND

TOO_LARGE_FOR_TWO = ("--memory", "6GiB")


def revision_in(seen):
    return seen["argv"][seen["argv"].index("--revision") + 1]


@contextmanager
def steady_requests(rig):
    """Yields the revisions that answered, in order. A failed request fails the test."""
    answers, stop = [], threading.Event()

    def ask_again_and_again():
        while not stop.wait(0.01):
            answers.append(revision_in(rig.ask(prompt=str(len(answers)))))

    with ThreadPoolExecutor() as pool:
        asking = pool.submit(ask_again_and_again)
        try:
            wait_for(lambda: answers or asking.done(), "a first answer")
            yield answers
        finally:
            stop.set()
        asking.result()


@pytest.mark.parametrize("workers", [1, 2])
def test_a_changed_model_is_updated_with_no_failed_request_and_no_mix(rig, workers):
    cluster = rig.start(workers=workers, load_wait="0")
    old = rig.add("m", "--min-replicas", str(workers))["revision"]
    wait_for(lambda: len(rig.nodes_of()) == workers, "the replicas")
    with steady_requests(rig) as answers, ThreadPoolExecutor() as pool:
        rig.gate("closed")
        adding = pool.submit(cluster.report, "model", "add", "m", rig.checkpoint(content=b"v2"))
        rig.await_phase("loading")
        during = len(answers)
        wait_for(lambda: len(answers) > during + 10, "answers during the load")
        rig.gate("closed", False)
        new = adding.result()["revision"]
        wait_for(lambda: answers[-10:] == [new] * 10, "the new revision")
    assert [revision for revision, _ in itertools.groupby(answers)] == [old, new]
    wait_for(lambda: [r["current"] for r in rig.replicas()] == [True] * workers, "the old to go")


def test_a_stream_outlives_the_update_of_its_model(rig):
    cluster = rig.start()
    rig.add()
    with cluster.post("/v1/completions", {"model": "m", "stream": True, "events": 400}) as reply:
        new = cluster.report("model", "add", "m", rig.checkpoint(content=b"v2"))["revision"]
        assert revision_in(rig.ask()) == new
        assert reply.read().count(b'"n"') == 400


def test_the_old_revision_goes_on_when_the_new_one_fails(rig):
    cluster = rig.start()
    old = rig.add()["revision"]
    rig.ask()
    rig.gate("broken")
    error = cluster.run("model", "add", "m", rig.checkpoint(content=b"v2"), check=False).stderr
    assert "goes on serving" in error and "tensor 7 is damaged" in error
    assert revision_in(rig.ask()) == old

    worker = rig.member_pid("w1")
    os.kill(worker, signal.SIGSTOP)
    wait_for(lambda: cluster.node("w1")["state"] == "offline", "w1 to go")
    os.kill(worker, signal.SIGCONT)
    wait_for(lambda: cluster.node("w1")["state"] == "ready", "w1 to return")
    assert revision_in(rig.ask()) == old
    rig.gate("broken", False)
    new = cluster.report("model", "add", "m", rig.checkpoint(content=b"v3"))["revision"]
    assert revision_in(rig.ask()) == new


def test_without_room_for_both_the_old_revision_stops_first(rig):
    cluster = rig.start(model_memory="10GiB")
    rig.add("m", "--memory", "6GiB")
    rig.ask()
    path = rig.checkpoint(content=b"v2")
    error = cluster.run("model", "add", "m", path, "--memory", "11GiB", check=False).stderr
    assert "nothing was changed" in error
    with steady_requests(rig) as answers:
        new = cluster.report("model", "add", "m", path, "--memory", "6GiB")["revision"]
        wait_for(lambda: answers[-1] == new, "the new revision")
    assert len(rig.starts()) == 2


def version(name, *flags):
    """The options of a revision whose engine has this name among its arguments."""
    return "--exec", f"{COMMAND} --say {name}", *flags


def versions_served(rig, *nodes):
    return [rig.ask(node=node)["argv"][-1] for node in nodes]


def start_fleet(rig, workers, *flags, **settings):
    cluster = rig.start(workers=workers, **settings)
    rig.add("m", "--min-replicas", str(workers), *version("v1", *flags))
    wait_for(lambda: len(rig.nodes_of()) == workers, "the replicas", 60)
    return cluster


def update(rig, *flags):
    return rig.cluster.run("model", "add", "m", rig.checkpoint(), *flags, check=False)


def update_state(rig):
    return rig.cluster.report("model", "ls")[0].get("update")


def test_nodes_where_a_revision_fails_keep_the_old_one_until_it_is_rolled_back(rig):
    cluster = start_fleet(rig, 3)
    slow = rig.own_gates("slow", "closed")
    failing = f"sh -c 'while [ -e {slow}/closed ]; do sleep 0.05; done; exit 3' {{port}}"
    flags = "--exec", failing, "--exec-on", f"node=w1:{COMMAND} --say v2"
    with ThreadPoolExecutor() as pool:
        updating = pool.submit(update, rig, *flags)
        wait_for(lambda: versions_served(rig, "w1") == ["v2"], "the new revision on w1")
        (slow / "closed").unlink()
    error = updating.result().stderr
    assert "goes on serving on w2, w3; the new revision serves on w1" in error.replace(
        "w3, w2", "w2, w3"
    )
    assert versions_served(rig, "w1", "w2", "w3") == ["v2", "v1", "v1"]
    assert {rig.ask(prompt=str(n))["argv"][-1] for n in range(10)} == {"v1"}
    assert "has halted" in cluster.run("model", "ls").stdout

    assert "Rolled model m back" in cluster.run("model", "rollback", "m").stdout
    assert versions_served(rig, "w1", "w2", "w3") == ["v1"] * 3
    assert update_state(rig) is None


@pytest.mark.parametrize(("flags", "at_once"), [((), 1), (("--max-unavailable", "2"), 2)])
def test_max_unavailable_bounds_the_nodes_that_stop_the_old_revision(rig, flags, at_once):
    start_fleet(rig, 3, *TOO_LARGE_FOR_TWO, model_memory="10GiB")
    rig.gate("closed")
    with ThreadPoolExecutor() as pool:
        updating = pool.submit(update, rig, *version("v2", *TOO_LARGE_FOR_TWO, *flags))
        wait_for(lambda: len(rig.starts()) == 3 + at_once, "the new engines")
        assert len(update_state(rig)["replacing"]) == at_once
        assert len(rig.nodes_of()) == 3 - at_once and rig.ask()["argv"][-1] == "v1"
        rig.gate("closed", False)
    assert updating.result().returncode == 0
    assert versions_served(rig, "w1", "w2", "w3") == ["v2"] * 3


def test_a_node_that_stopped_its_replica_for_a_failing_one_goes_back(rig):
    start_fleet(rig, 2, *TOO_LARGE_FOR_TWO, model_memory="10GiB")
    broken = rig.own_gates("v2", "broken")
    flags = version("v2", *TOO_LARGE_FOR_TWO, "--env", f"GATES={broken}")
    error = update(rig, *flags).stderr
    assert "tensor 7 is damaged" in error and "goes on serving on w" in error
    assert len((broken / "starts").read_text().splitlines()) == 1
    wait_for(lambda: rig.nodes_of() == ["w1", "w2"], "the old revision")
    assert versions_served(rig, "w1", "w2") == ["v1", "v1"]

    (broken / "broken").unlink()
    assert update(rig, *flags).returncode == 0
    assert versions_served(rig, "w1", "w2") == ["v2", "v2"]


def test_an_update_that_is_rolled_back_meanwhile_does_not_report_success(rig):
    cluster = start_fleet(rig, 1)
    slow = rig.own_gates("v2", "closed")
    with ThreadPoolExecutor() as pool:
        updating = pool.submit(update, rig, *version("v2", "--env", f"GATES={slow}"))
        wait_for(lambda: update_state(rig), "the update")
        cluster.run("model", "rollback", "m")
    assert "another revision meanwhile" in updating.result().stderr
    assert versions_served(rig, "w1") == ["v1"]


def test_an_update_that_may_stop_no_replica_halts_where_two_do_not_fit(rig):
    start_fleet(rig, 1, *TOO_LARGE_FOR_TWO, model_memory="10GiB")
    error = update(rig, *version("v2", *TOO_LARGE_FOR_TWO, "--max-unavailable", "0")).stderr
    assert "no room for both revisions" in error and len(rig.starts()) == 1


def test_rollback_goes_back_after_a_finished_update_unless_the_files_are_gone(rig):
    cluster = rig.start()
    first = rig.add()["revision"]
    assert "no earlier revision" in cluster.run("model", "rollback", "m", check=False).stderr
    second = cluster.report("model", "add", "m", rig.checkpoint(content=b"v2"))["revision"]
    assert "restore the files" in cluster.run("model", "rollback", "m", check=False).stderr
    assert revision_in(rig.ask()) == second

    rig.checkpoint()
    assert cluster.report("model", "rollback", " M ")["revision"] == first
    assert revision_in(rig.ask()) == first
    # The worker has kept what it staged, which the frontend no longer has.
    assert cluster.report("model", "rollback", "m")["revision"] == second
    assert revision_in(rig.ask()) == second


def test_a_drain_returns_once_the_replacement_is_ready(rig):
    cluster = rig.start(workers=2)
    rig.add()
    rig.add("bound", "--selector", "node=w1")
    rig.ask(node="w1")
    rig.ask("bound")
    rig.gate("closed")
    with ThreadPoolExecutor() as pool:
        draining = pool.submit(cluster.report, "node", "drain", "w1")
        wait_for(lambda: rig.await_phase("loading")["loading_ms"] > 2000, "a long load")
        assert not draining.done()
        rig.gate("closed", False)
    assert draining.result()["unreplaced"] == ["bound"]
    assert "w2" in rig.nodes_of()


def test_a_drain_fails_with_its_replacement(rig):
    cluster = rig.start(workers=2)
    rig.add()
    rig.ask(node="w1")
    rig.gate("broken")
    assert "tensor 7 is damaged" in cluster.run("node", "drain", "w1", check=False).stderr
