"""Where models go, and how many replicas they get."""

import time
from concurrent.futures import ThreadPoolExecutor

from cluster import wait_for
from rig import ENGINE, free_ports, refusal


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
    # Otherwise CUDA and NVML would take those numbers for different cards.
    assert rig.ask("small")["environment"]["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"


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


def test_a_model_gets_its_turn_against_a_trickle_of_requests(rig):
    rig.start(model_memory="10GiB")
    for name in "mn":
        rig.add(name, "--memory", "6GiB")
    rig.ask("m")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(rig.ask, "n")
        while not waiting.done():
            rig.ask("m")
            time.sleep(0.4)
    assert waiting.result()["node"] == "w1"


def test_an_idle_model_makes_way_at_a_workers_limit_of_models(rig):
    cluster = rig.start()
    (port,) = free_ports(1)
    rig.spawn(ENGINE, "--port", str(port))
    server = {"url": f"http://127.0.0.1:{port}"}
    for number in range(129):
        body = {"name": f"m{number}", "server": server}
        cluster.post("/admin/v1/models/add", body, cluster.exports["KVYARD_ADMIN_KEY"]).close()
    rig.ask("m0")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(rig.ask, [f"m{number}" for number in range(1, 128)]))
    assert rig.ask("m128")["node"] == "w1"
    loaded = cluster.node("w1")["models"]
    assert len(loaded) == 128 and "m0" not in loaded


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
