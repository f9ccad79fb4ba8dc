"""Requests and replies on their way through the frontend, NATS and a worker."""

import hashlib
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import wait_for
from rig import refusal


def events(reply):
    return (json.loads(line[6:]) for line in reply if line.startswith(b"data: "))


@pytest.fixture
def served(rig):
    rig.start()
    rig.add()
    return rig


def test_a_body_far_above_max_payload_arrives_whole(served):
    body = json.dumps({"model": "m", "prompt": os.urandom(15 << 20).hex()}).encode()
    with served.cluster.post("/v1/completions", body) as reply:
        assert json.load(reply)["sha256"] == hashlib.sha256(body).hexdigest()


def test_an_engine_gets_a_grant_and_no_key(served):
    plain, salted = served.ask(), served.ask(cache_salt="a\r\nb")
    assert plain["headers"]["X-Kvyard-Grant"] != salted["headers"]["X-Kvyard-Grant"]
    assert "X-Kvyard-Domain" not in plain["headers"] and salted["headers"]["X-Kvyard-Domain"]
    assert served.cluster.api_key not in json.dumps(plain)
    ours = {name for name in plain["environment"] if name.startswith("KVYARD_")}
    assert ours - {"KVYARD_LLAMA_SERVER"} == {"KVYARD_ENGINE_MEMORY", "KVYARD_ENGINE_OWN_CONTEXT"}
    assert plain["descriptors"] == [0, 1, 2, 3]


def test_a_reader_that_lags_loses_nothing_and_delays_nobody(served):
    body = {"model": "m", "stream": True, "events": 400, "padding": 100_000}
    with served.cluster.post("/v1/completions", body) as reply:
        for _ in range(10):
            assert served.ask()["node"] == "w1"
        # 40 MB do not fit the buffers on the way, so the request must still be open.
        assert served.cluster.node("w1")["requests"] == 1
        assert [event["n"] for event in events(reply)] == list(range(400))


def test_a_client_that_leaves_frees_its_request(served):
    with served.cluster.post("/v1/completions", {"model": "m", "stream": True}) as reply:
        next(events(reply))
        assert served.cluster.node("w1")["requests"] == 1
    wait_for(lambda: served.cluster.node("w1")["requests"] == 0, "the request to end")


def test_a_stream_whose_worker_dies_ends_in_an_error(served):
    with served.cluster.post("/v1/completions", {"model": "m", "stream": True}) as reply:
        stream = events(reply)
        next(stream)
        served.kill("w1")
        assert "node w1 did not finish" in list(stream)[-1]["error"]["message"]


def test_a_request_with_no_answer_yet_moves_to_another_worker(rig):
    cluster = rig.start(workers=2)
    rig.add()
    for node in ("w1", "w2"):
        rig.ask(node=node)
    rig.gate("wedged")
    with ThreadPoolExecutor() as pool:
        request = pool.submit(rig.ask)
        busy = wait_for(lambda: [n for n in cluster.report("node", "ls") if n["requests"]], "it")
        os.kill(busy[0]["pid"], signal.SIGKILL)
        rig.gate("wedged", False)
        assert request.result()["node"] != busy[0]["name"]


def test_unload_lets_a_running_request_finish(served):
    body = {"model": "m", "stream": True, "events": 100}
    with served.cluster.post("/v1/completions", body) as reply:
        served.cluster.run("model", "unload", "m")
        assert [event["n"] for event in events(reply)] == list(range(100))


def test_requests_spread_over_the_replicas(rig):
    rig.start(workers=2)
    rig.add()
    for node in ("w1", "w2"):
        rig.ask(node=node)
    assert {rig.ask(prompt=str(n))["node"] for n in range(40)} == {"w1", "w2"}
    assert len({rig.ask(prompt="the same")["node"] for _ in range(8)}) == 1


def test_a_body_that_is_not_a_request_is_refused(up):
    cluster = up(workers=0)
    for body, cause in [
        (b"[" * 100_000, "depth"),
        (b"[" + b"0," * 3_000_000 + b"0]", "more than 2000000 JSON values"),
        (b"[]", "object"),
        (b'{"model": 7}', "'model'"),
        (b'{"model": "a", "model": "b"}', "duplicate"),
        (b'{"model": "a", "Model": "b"}', "given once"),
        (b"", "not valid JSON"),
    ]:
        status, error, _ = refusal(cluster.post, "/v1/completions", body)
        assert status == 400 and cause in error["message"]


def test_a_request_that_crashes_its_engine_is_tried_only_twice(served):
    served.ask()
    assert refusal(served.ask, crash=True)[0] == 503
    assert served.ask()["pid"] == served.starts()[2][0]
