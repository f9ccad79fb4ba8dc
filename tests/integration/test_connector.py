"""What the frontend and the worker do for `vllm serve`. tests/engines runs the real one."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import wait_for
from rig import COMMAND, refusal

VLLM = f"{COMMAND} /opt/bin/vllm serve {{path}}"
ACCEPTS = f"{VLLM} --say '(EngineCore pid=1) kvyard connector: on'"


def report_line(mark="$KVYARD_REPORT_MARK", **fields):
    usual = {"layout": 7, "block_tokens": 16, "block_bytes": 1024, "prefill_tokens_per_second": 900}
    return mark + json.dumps(usual | fields)


def grant_in(seen):
    """As the connector of 0.1.0 reads it."""
    return seen["headers"].get("X-Session-ID")


def block(cluster, verb, key, *flags):
    url = cluster.node("w1")["local_url"]
    report = cluster.report(
        "block", verb, "--url", url, "--tokens", "1,2", *flags, key=key, check=False
    )
    return report["status"]


def test_each_request_brings_a_grant_for_its_own_tenant_and_salt(rig):
    cluster = rig.start()
    other = cluster.report("tenant", "add", "other")["api_key"]
    revision = rig.add("m", "--exec", ACCEPTS)["revision"]
    seen = rig.ask()
    assert seen["environment"]["KVYARD_BLOCKS_URL"] == cluster.node("w1")["local_url"]
    assert seen["environment"]["KVYARD_MODEL_REVISION"] == revision
    assert seen["environment"]["KVYARD_MODEL_PATH"] == seen["argv"][-3]

    assert block(cluster, "put", grant_in(seen), "--id", "tenant=default") == "OK"
    assert block(cluster, "lookup", grant_in(rig.ask())) == "HIT"
    assert block(cluster, "lookup", grant_in(rig.ask(cache_salt="x"))) == "MISS_ABSENT"
    theirs = grant_in(rig.ask(key=other))
    assert block(cluster, "lookup", theirs, "--id", "tenant=other") == "MISS_ABSENT"
    assert block(cluster, "lookup", theirs, "--id", "tenant=default") == "UNAUTHORIZED"
    # Nothing that a client knows names the engine's blocks.
    for domain in ("", seen["body"]["cache_salt"]):
        assert block(cluster, "lookup", None, "--id", f"domain={domain}") == "MISS_ABSENT"
    assert grant_in(rig.ask(cache_prompt=False)) is None

    for fields in ({}, {"cache_prompt": False}):
        assert rig.ask(session_id=theirs, **fields)["body"]["session_id"] is None
    with cluster.post("/v1/completions", b'{"model": "m", "log_headers": "}"} \r\n') as reply:
        grant = grant_in(json.load(reply))
    wait_for(lambda: "kvg_***" in cluster.run("model", "logs", "m").stdout, "the headers")
    assert grant not in cluster.run("model", "logs", "m").stdout + cluster.log()


def test_a_connectors_reports_give_the_speed_and_no_prompt_can_forge_one(rig):
    cluster = rig.start()
    rig.add("m", "--exec", f"{VLLM} --say 'kvyard connector: on{report_line()}'")
    seen = rig.ask(prompt="x" * 300)
    assert re.fullmatch(r"kvg_[0-9a-f]+;role=;text=30\d", grant_in(seen))
    assert grant_in(rig.ask(cache_prompt=False)).startswith("none;")
    mark = seen["environment"]["KVYARD_REPORT_MARK"]

    def say(line, shown):
        rig.ask(say=f"{line}\n{shown}")
        wait_for(lambda: shown in cluster.run("model", "logs", "m").stdout, "the line")
        return cluster.run("model", "logs", "m").stdout

    def speed():
        return rig.replicas()[0].get("prefill_tokens_per_second")

    logs = say(report_line("kvyard report " + "0" * 48, no_reuse="forged"), "first")
    assert logs.count("a request for /v1/completions") == 3 + 2  # with those of the warm-up
    assert grant_in(rig.ask()) and speed() == 900
    say(report_line(mark, prefill_tokens_per_second=450), "second")
    wait_for(lambda: speed() == 450, "the new speed")
    assert mark not in say(report_line(mark, layout=0, no_reuse="new weights"), "third")
    assert grant_in(rig.ask()) is None
    wait_for(lambda: rig.replicas()[0].get("no_reuse") == "new weights", "the cause")


def test_vllm_is_routed_by_the_blocks_that_it_stored_and_not_by_what_it_was_asked(rig):
    cluster = rig.start(workers=2)
    rig.add("m", "--exec", f"{VLLM} --say 'kvyard connector: on{report_line(block_bytes=2**24)}'")
    for node in ("w1", "w2"):
        cluster.run("model", "load", "m", "--node", node)
    for number, (holder, other) in enumerate([("w1", "w2"), ("w2", "w1")] * 3):
        prompt = f"{number} " + "x" * 4000
        call = f"{cluster.program} block VERB --url $KVYARD_BLOCKS_URL --tokens {number}"
        for node, verbs in ((other, ["lookup"]), (holder, ["lookup", "put"])):
            script = "; ".join(call.replace("VERB", verb) for verb in verbs)
            rig.ask(node=node, prompt=prompt, run=["sh", "-c", script])
        assert rig.ask(prompt=prompt)["node"] == holder


def test_a_prefiller_is_asked_for_one_token_and_its_decoder_to_wait(rig):
    cluster = rig.start(workers=2)
    rig.add("m", "--exec", f"{VLLM} --say 'kvyard connector: on{report_line()}'")
    cluster.run("model", "set", "m", "--prefill-selector", "node=w1")
    for node, speed in (("w1", 50_000), ("w2", 100)):
        cluster.run("model", "load", "m", "--node", node)
        mark = rig.ask(node=node)["environment"]["KVYARD_REPORT_MARK"]
        rig.ask(node=node, say=report_line(mark, prefill_tokens_per_second=speed))
    speeds = lambda: {each.get("prefill_tokens_per_second") for each in rig.replicas()}  # noqa: E731
    wait_for(lambda: speeds() == {50_000, 100}, "both speeds")

    rig.gate("decoder")
    fields = {"prompt": "x" * 3000, "max_tokens": 99, "n": 3, "log_body": True, "hold": "decoder"}
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(rig.ask, node="w2", **fields)
        wait_for(lambda: len(list(rig.gates.glob("body.*"))) == 2, "both requests")
        rig.gate("decoder", False)
    assert ";role=decode;" in grant_in(call.result())
    bodies = [json.loads(path.read_text()) for path in rig.gates.glob("body.*")]
    assert sorted((b["max_tokens"], b["n"]) for b in bodies) == [(1, 1), (99, 3)]


@pytest.mark.parametrize(
    "flags, cause",
    [("", "lacks the Python package kvyard"), ("--say 'kvyard connector: off: no'", "store: no")],
)
def test_a_vllm_without_the_connector_loads_gets_no_grant_and_is_reported(rig, flags, cause):
    cluster = rig.start()
    rig.add("m", "--exec", f"{VLLM} {flags}")
    seen = rig.ask(session_id="mine")
    assert grant_in(seen) is None and seen["body"]["session_id"] == "mine"
    assert cause in cluster.log() and cause in cluster.run("model", "logs", "m").stdout


def test_only_a_vllm_with_no_other_cache_is_shared_among_tenants_unasked(rig):
    cluster = rig.start()
    other = cluster.report("tenant", "add", "other")["api_key"]
    rig.add("own", "--exec", f"{VLLM} --kv-transfer-config={{}}")
    rig.add("bound", "--exec", VLLM, "--tenant", "default")
    rig.add("mixed", "--exec", VLLM, "--exec-on", f"arch=aarch64:{COMMAND}")
    rig.add("alike", "--exec", f"{COMMAND} my-vllm serve x --say 'kvyard connector: on'")
    for model in ("own", "bound", "mixed", "alike"):
        assert refusal(rig.ask, model, key=other)[0] == 403
    seen = rig.ask("alike")
    assert grant_in(seen) is None and "KVYARD_CONNECTOR" not in seen["environment"]
