"""The load contract, through real requests."""

import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import wait_for
from rig import GIB, is_running, refusal

MINUTE = 60


@pytest.mark.parametrize(
    ("gib", "seconds", "words"), [(2, 340, "5m40s"), (70, 1700, "28m20s"), (600, 12300, "3h25m")]
)
def test_a_request_hands_a_silent_load_its_whole_budget_and_no_more(rig, gib, seconds, words):
    rig.start(shifted=True, load_wait="10m")
    rig.gate("closed")
    rig.add(size=gib * GIB)
    with ThreadPoolExecutor() as pool:
        request = pool.submit(refusal, rig.ask)
        assert rig.await_phase("loading")["budget_ms"] == seconds * 1000
        [pids] = wait_for(rig.starts, "the engine")

        rig.shift("w1", seconds - MINUTE)
        wait_for(lambda: rig.replicas()[0]["loading_ms"] > (seconds - MINUTE) * 1000, "the clock")
        assert rig.replicas()[0]["phase"] == "loading"
        assert all(map(is_running, pids))

        rig.shift("w1", seconds)
        status, error, _ = request.result()
    assert (status, error["code"]) == (503, "model_load_failed")
    for part in (words, f"{gib} GiB", "node w1", "KVYARD_MODEL_LOAD_TIMEOUT"):
        assert part in error["message"]
    wait_for(lambda: not any(map(is_running, pids)), "the loader's group to die")


def test_the_hold_outlasts_a_load_that_is_silent_for_hours(rig):
    cluster = rig.start(shifted=True)
    rig.gate("closed")
    rig.add(size=600 * GIB)
    with ThreadPoolExecutor() as pool:
        load = pool.submit(cluster.run, "model", "load", "m")
        rig.await_phase("loading")
        for member in ("w1", "frontend"):
            rig.shift(member, 200 * MINUTE)
        wait_for(lambda: any(r["loading_ms"] > 1e7 for r in rig.replicas()), "the clock")
        rig.gate("closed", False)
        assert "3h25m" in load.result().stdout
    assert len(rig.starts()) == 1


def test_a_load_on_a_node_that_never_reports_again_ends_with_its_hold(rig):
    rig.start(shifted=True, load_wait="0")
    rig.gate("closed")
    rig.add()
    refusal(rig.ask)
    rig.await_phase("loading")
    [[engine, _]] = wait_for(rig.starts, "the engine")
    worker = rig.member_pid("w1")
    os.kill(worker, signal.SIGSTOP)
    rig.shift("frontend", 26 * MINUTE)
    wait_for(lambda: "stopped reporting on model m" in rig.cluster.log(), "the hold to lapse")
    os.kill(worker, signal.SIGCONT)
    wait_for(lambda: not is_running(engine), "the loader to die")


def test_a_short_override_kills_the_loader_and_is_named(rig):
    cluster = rig.start(model_load_timeout="1.5s")
    rig.gate("closed")
    rig.add(size=70 * GIB)
    done = cluster.run("model", "load", "m", check=False)
    assert done.returncode == 1
    for part in ("1.5s", "override", "node w1", "KVYARD_MODEL_LOAD_TIMEOUT"):
        assert part in done.stderr.splitlines()[-1]
    assert rig.replicas()[0]["pid"] == 0


def test_a_long_override_passes_the_cap_and_the_day(rig):
    cluster = rig.start(shifted=True, model_load_timeout="30h")
    rig.gate("closed")
    rig.add()
    with ThreadPoolExecutor() as pool:
        load = pool.submit(cluster.report, "model", "load", "m")
        rig.await_phase("loading")
        for member in ("w1", "frontend"):
            rig.shift(member, 29 * 3600)
        wait_for(lambda: any(r["loading_ms"] > 1e8 for r in rig.replicas()), "the clock")
        rig.gate("closed", False)
        assert load.result()["budget_source"] == "override"
    assert len(rig.starts()) == 1


@pytest.mark.parametrize("name", ["KVYARD_MODEL_LOAD_TIMEOUT", "LOCALAI_NATS_MODEL_LOAD_TIMEOUT"])
def test_a_bad_override_stops_start_up(kvyard, tmp_path, name):
    done = subprocess.run(
        [kvyard, "up", "--dir", tmp_path], env={name: "45mins"}, capture_output=True, text=True
    )
    assert done.returncode != 0
    assert name in done.stderr and "45m or 1h30m" in done.stderr


def test_concurrent_requests_for_a_cold_model_share_one_load(rig):
    rig.start(workers=2)
    rig.gate("closed")
    rig.add()
    with ThreadPoolExecutor(12) as pool:
        requests = [pool.submit(rig.ask, prompt=str(n)) for n in range(12)]
        rig.await_phase("loading")
        rig.gate("closed", False)
        assert len({request.result()["pid"] for request in requests}) == 1
    assert len(rig.starts()) == 1


def test_a_request_stops_waiting_but_the_load_goes_on(rig):
    rig.start(load_wait="100ms")
    rig.gate("closed")
    rig.add()
    refusal(rig.ask)
    rig.await_phase("loading")
    status, error, headers = refusal(rig.ask)
    assert (status, error["code"], headers["Retry-After"]) == (503, "model_loading", "5")
    assert "loading on w1" in error["message"]
    rig.gate("closed", False)
    rig.await_phase("ready")
    assert rig.ask()["pid"] == rig.starts()[0][0]


def test_a_failed_load_tells_why_and_backs_off_unless_asked_again(rig):
    cluster = rig.start()
    rig.gate("broken")
    rig.add()
    for _ in range(2):
        status, error, _ = refusal(rig.ask)
        assert status == 503 and "tensor 7 is damaged" in error["message"]
    assert len(rig.starts()) == 1
    rig.gate("broken", False)
    cluster.run("model", "load", "m")
    assert rig.ask()["pid"] == rig.starts()[1][0]


def test_unload_cancels_a_load_and_tells_those_who_wait(rig):
    cluster = rig.start()
    rig.gate("closed")
    rig.add()
    with ThreadPoolExecutor() as pool:
        load = pool.submit(cluster.run, "model", "load", "m", check=False)
        [pids] = wait_for(rig.starts, "the engine")
        cluster.run("model", "unload", "m")
        assert not is_running(pids[0])
        assert "cancelled" in load.result().stderr
    assert rig.replicas() == []


def test_a_new_frontend_adopts_a_running_load_with_its_clock(rig):
    cluster = rig.start(shifted=True, load_wait="0")
    rig.gate("closed")
    rig.add()
    refusal(rig.ask)
    rig.await_phase("loading")
    rig.shift("w1", 100)
    rig.kill("frontend")
    rig.restart("frontend")
    with ThreadPoolExecutor() as pool:
        load = pool.submit(cluster.report, "model", "load", "m")
        wait_for(lambda: "took over" in cluster.log(), "the takeover")
        rig.gate("closed", False)
        assert load.result()["loading_ms"] > 100_000
    assert len(rig.starts()) == 1


def test_a_request_loads_elsewhere_when_its_loading_worker_dies(rig):
    rig.start(workers=2)
    rig.gate("closed")
    rig.add()
    with ThreadPoolExecutor() as pool:
        request = pool.submit(rig.ask)
        assert rig.await_phase("loading")["node"] == "w1"
        rig.kill("w1")
        rig.gate("closed", False)
        assert request.result()["node"] == "w2"


def test_an_engine_that_crashes_is_started_again(rig):
    rig.start()
    rig.add()
    first = rig.ask()["pid"]
    os.kill(first, signal.SIGKILL)
    wait_for(lambda: len(rig.starts()) == 2, "a second start")
    assert rig.ask()["pid"] == rig.starts()[1][0]


def test_a_changed_model_is_never_served_by_its_old_replica(rig):
    cluster = rig.start()
    old = rig.add()["revision"]
    assert old in rig.ask()["argv"]
    new = cluster.report("model", "add", "m", rig.checkpoint(content=b"retrained"))["revision"]
    assert new != old and new in rig.ask()["argv"]


def test_files_that_changed_behind_a_model_are_refused_by_name(rig):
    cluster = rig.start()
    rig.add()
    path = rig.checkpoint(content=b"swapped")
    done = cluster.run("model", "load", "m", check=False)
    assert done.returncode == 1 and f"{path} have changed" in done.stderr


def test_a_model_has_its_own_deadline_with_no_restart(rig):
    cluster = rig.start()
    rig.add()
    pid = rig.ask()["pid"]
    assert cluster.report("model", "set", "m", "--load-timeout", "1s")["budget_ms"] == 1000
    assert rig.ask()["pid"] == pid
    cluster.run("model", "unload", "m")
    rig.gate("closed")
    assert "1s (the model's --load-timeout" in cluster.run("model", "load", "m", check=False).stderr
    assert cluster.report("model", "set", "m", "--load-timeout", "0")["budget_source"] == "size"


def test_the_override_beats_a_models_own_deadline(rig):
    cluster = rig.start(model_load_timeout="45m")
    rig.add("m", "--load-timeout", "1ms")
    assert cluster.report("model", "load", "m")["budget_ms"] == 45 * MINUTE * 1000


def test_cancel_stops_loads_and_spares_what_is_ready(rig):
    cluster = rig.start(workers=2, load_wait="0")
    rig.add()
    cluster.run("model", "load", "m", "--node", "w1")
    rig.gate("closed")
    refusal(rig.ask, node="w2")
    rig.await_phase("loading")
    cluster.run("model", "load", "m", "--cancel")
    assert [(r["node"], r["phase"]) for r in rig.replicas()] == [("w1", "ready")]


def test_an_unload_reaches_a_node_that_was_away(rig):
    cluster = rig.start()
    rig.add()
    engine, worker = rig.ask()["pid"], rig.member_pid("w1")
    os.kill(worker, signal.SIGSTOP)
    assert cluster.report("model", "unload", "m")["unconfirmed"] == ["w1"]
    os.kill(worker, signal.SIGCONT)
    wait_for(lambda: not is_running(engine), "the engine to stop")


def test_an_engine_that_keeps_crashing_is_given_up_after_longer_and_longer_pauses(rig):
    rig.start()
    rig.add()
    rig.ask()
    for start in range(4):
        wait_for(lambda n=start: len(rig.starts()) > n and rig.nodes_of(), "a start")
        os.kill(rig.starts()[start][0], signal.SIGKILL)
    assert "failed to keep running" in rig.await_phase("failed")["error"]
    assert refusal(rig.ask)[1]["code"] == "model_load_failed"
    assert len(rig.starts()) == 4


def test_a_frontend_that_cannot_see_the_files_hands_the_job_to_one_that_can(rig, tmp_path):
    cluster = rig.start()
    (tmp_path / "models").mkdir()
    (tmp_path / "models/m.bin").write_bytes(b"weights")
    cluster.run("model", "add", "m", tmp_path / "models/m.bin")
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode != 0:
        pytest.skip("mount namespaces are not allowed here")
    hide = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"']
    join = ["--join", cluster.directory / "frontend.join", "--dir", tmp_path / "blind"]
    join += ["--listen", "127.0.0.1:0"]
    rig.spawn(*hide, tmp_path / "models", cluster.program, "frontend", *join)
    url = wait_for(lambda: re.findall(r"the API at (\S+)", cluster.log())[1:], "the frontend")[0]
    wait_for(lambda: cluster.report("node", "ls", "--url", url)[0]["state"] == "ready", "w1")
    assert cluster.report("model", "load", "m", "--url", url)["phase"] == "ready"
