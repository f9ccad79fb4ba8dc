"""Where models go, how many replicas they get, and how they roll over."""

import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from cluster import wait_for
from rig import refusal


def test_a_selector_keeps_a_model_on_its_nodes_also_when_it_changes(rig):
    cluster = rig.start(workers=2)
    rig.reconfigure("w2", "--labels", "gpu=h100,site=lab")
    rig.add("m", "--selector", "GPU=H100")
    assert rig.ask()["node"] == "w2"
    assert "w1 lacks the label gpu=h100" in refusal(rig.ask, node="w1")[1]["message"]
    typo = cluster.run("model", "set", "m", "--selector", "node=w-1", check=False)
    assert "nothing was changed" in typo.stderr
    cluster.run("model", "set", "m", "--selector", "node=w1")
    wait_for(lambda: rig.replicas() == [], "w2 to let go")
    assert rig.ask()["node"] == "w1"


def test_gpus_are_reserved_whole_and_shown_to_the_engine(rig, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    rig.start(gpu_memory="80GiB,24GiB,80GiB,24GiB")
    rig.add("small", "--gpus", "1", "--memory", "20GiB")
    rig.add("large", "--gpus", "2", "--memory", "100GiB")
    rig.add("any")
    shown = [rig.ask(m)["environment"]["CUDA_VISIBLE_DEVICES"] for m in ("small", "large", "any")]
    assert shown == ["5", "4,6", "7"]


def test_when_no_node_fits_each_says_why_before_anything_is_staged(rig):
    cluster = rig.start(workers=3, gpu_memory="24GiB,24GiB", labels="site=lab")
    rig.reconfigure("w2", "--labels", "site=home")
    rig.kill("w3")
    wait_for(lambda: cluster.node("w3")["state"] == "offline", "w3 to go")
    rig.add("m", "--gpus", "1", "--memory", "40GiB", "--selector", "site=lab")
    error = cluster.run("model", "load", "m", check=False).stderr
    assert "w1 has 0 of 2 GPUs free with 40 GiB or more" in error
    assert "w2 lacks the label site=lab" in error and "w3 is offline" in error
    assert not any(cluster.directory.glob("w?/checkpoints/*"))


def test_a_checkpoint_larger_than_the_node_is_refused_unless_told_otherwise(rig):
    cluster = rig.start(model_memory="1MiB")
    path = rig.checkpoint(content=b"w" * (2 << 20))
    cluster.run("model", "add", "m", path)
    assert "1 MiB of memory free, and the model needs 2 MiB" in refusal(rig.ask)[1]["message"]
    cluster.run("model", "add", "m", path, "--memory", "1MiB")
    assert rig.ask()["node"] == "w1"


def test_a_node_that_holds_the_checkpoint_is_preferred_even_after_a_restart(rig):
    cluster = rig.start(workers=2)
    rig.add()
    rig.ask(node="w2")
    cluster.stop()
    cluster.start()
    assert rig.ask()["node"] == "w2"


def test_concurrent_loads_do_not_overbook_a_node(rig):
    rig.start(workers=2, model_memory="10GiB")
    for name in "ab":
        rig.add(name, "--memory", "6GiB")
    with ThreadPoolExecutor() as pool:
        assert {seen["node"] for seen in pool.map(rig.ask, "ab")} == {"w1", "w2"}


def test_the_least_recently_used_idle_model_makes_way(rig):
    rig.start(model_memory="10GiB")
    for name in ("kept", "old", "recent", "new"):
        rig.add(name, "--memory", "3GiB", "--min-replicas", str(int(name == "kept")))
    for name in ("kept", "recent", "old", "recent", "new"):
        rig.ask(name)
    assert sorted(rig.cluster.node("w1")["models"]) == ["kept", "new", "recent"]


def test_a_busy_model_is_not_evicted(rig):
    cluster = rig.start(model_memory="10GiB")
    for name in "mn":
        rig.add(name, "--memory", "6GiB")
    with cluster.post("/v1/completions", {"model": "m", "stream": True}) as reply:
        assert "busy" in refusal(rig.ask, "n")[1]["message"]
        assert b'"n"' in reply.readline() and rig.nodes_of("m") == ["w1"]
    assert rig.ask("n")["node"] == "w1"


def test_min_replicas_are_kept_and_a_shortfall_is_explained(rig):
    cluster = rig.start(workers=3)
    rig.add("m", "--min-replicas", "2")
    wait_for(lambda: rig.nodes_of() == ["w1", "w2"], "two replicas")
    rig.kill("w1")
    wait_for(lambda: rig.nodes_of() == ["w2", "w3"], "a replacement")
    assert "--min-replicas 0" in cluster.run("model", "unload", "m", check=False).stderr
    assert "w1 is offline" in cluster.report("model", "set", "m", "--min-replicas", "3")["trouble"]


def test_replicas_grow_under_load_up_to_the_maximum_and_shrink_when_idle(rig):
    cluster = rig.start(workers=3)
    rig.add("m", "--slots", "1", "--max-replicas", "2")
    rig.ask()
    rig.gate("wedged")
    with ThreadPoolExecutor() as pool:
        requests = [pool.submit(rig.ask) for _ in range(3)]
        wait_for(lambda: len(rig.replicas()) == 2, "a second replica")
        assert "--max-replicas" in refusal(rig.ask, node="w3")[1]["message"]
        rig.gate("wedged", False)
        assert all(request.result() for request in requests)
    cluster.run("model", "set", "m", "--idle-timeout", "0.5s", "--min-replicas", "1")
    wait_for(lambda: len(rig.replicas()) == 1, "the idle replica to go")
    cluster.run("model", "set", "m", "--min-replicas", "0")
    wait_for(lambda: rig.replicas() == [], "the last replica to go")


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
def test_a_changed_model_rolls_over_with_no_failed_request_and_no_mix(rig, workers):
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


def test_a_stream_outlives_the_rollover_of_its_model(rig):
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


def test_a_gpu_that_a_model_may_be_using_is_not_reserved_under_it(rig):
    rig.start(gpu_memory="80GiB,80GiB", model_memory="256GiB")
    rig.add("any", "--memory", "70GiB")
    rig.add("own", "--memory", "70GiB", "--gpus", "1")
    assert rig.ask("any")["environment"]["CUDA_VISIBLE_DEVICES"] == "0,1"
    rig.ask("own")
    assert rig.replicas("any") == []
    assert rig.ask("any")["environment"]["CUDA_VISIBLE_DEVICES"] == "1"


def test_an_outage_of_nats_moves_no_replica(rig):
    cluster = rig.start(workers=3)
    rig.add("m", "--selector", "node=w3", "--min-replicas", "1")
    rig.await_phase("ready")
    cluster.run("model", "set", "m", "--selector", "")
    rig.kill("nats")
    wait_for(lambda: {n["state"] for n in cluster.report("node", "ls")} == {"offline"}, "silence")
    rig.restart("nats")
    wait_for(lambda: {n["state"] for n in cluster.report("node", "ls")} == {"ready"}, "the nodes")
    assert [replica["node"] for replica in rig.replicas()] == ["w3"]
