"""A mixed fleet: sites, prefill roles, the fastest hardware, free memory and vLLM's GPUs."""

import json
from typing import Any
from urllib.request import Request

import yaml
from cluster import wait_for
from rig import COMMAND, GIB, Rig, refusal

ROUTES = ("/v1/completions", "/v1/chat/completions", "/v1/embeddings", "/v1/rerank")


def ask_preferring(rig: Rig, labels: str, path: str = ROUTES[0], key: str | None = None) -> str:
    headers = {"Authorization": f"Bearer {key or rig.cluster.api_key}", "X-Kvyard-Prefer": labels}
    request = Request(rig.cluster.url + path, b'{"model": "m"}', headers)
    with rig.cluster.open(request) as reply:
        return str(reply.headers["X-Kvyard-Node"])


def label(rig: Rig, **labels: str) -> None:
    for node, text in labels.items():
        rig.cluster.run("node", "set", node, *(f"--label={each}" for each in text.split(",")))


def shown(rig: Rig, name: str = "m") -> Any:
    return yaml.safe_load(rig.cluster.run("model", "show", name).stdout)


def test_requests_keep_to_their_site_and_all_keeps_a_replica_at_each(rig: Rig) -> None:
    cluster = rig.start(workers=3)
    label(rig, w1="site=a,edge=yes", w2="site=b,edge=yes", w3="site=c")
    rig.add("m", "--selector=edge=yes", "--min-replicas= All ", "--idle-timeout=1ms")
    wait_for(lambda: rig.nodes_of() == ["w1", "w2"], "a replica on each edge node")
    assert shown(rig)["min-replicas"] == "all"
    for path in ROUTES:
        assert [ask_preferring(rig, f" Site = {site}", path) for site in "AB"] == ["w1", "w2"]
    assert {ask_preferring(rig, text) for text in ("site=c", "site=mars", "")} <= {"w1", "w2"}
    status, error, _ = refusal(ask_preferring, rig, "site b")
    assert status == 400 and "X-Kvyard-Prefer: 'site b' is not a list like" in error["message"]
    bound = cluster.report("tenant", "add", "bound", "--selector=site=a")["api_key"]
    assert ask_preferring(rig, "site=b", key=bound) == "w1"

    label(rig, w3="edge=yes")
    wait_for(lambda: rig.nodes_of() == ["w1", "w2", "w3"], "a replica on the new edge node")
    assert "unreplaced" not in cluster.report("node", "drain", "w2")
    assert ask_preferring(rig, "site=b") != "w2"
    assert "Below" not in cluster.run("model", "ls").stdout
    for flag, cause in [("--max-replicas=9", "--max-replicas 0"), ("--min-replicas=a", "or all")]:
        assert cause in cluster.run("model", "set", "m", flag, check=False).stderr
    cluster.run("model", "set", "m", "--min-replicas=0")
    wait_for(lambda: not {"w1", "w3"} & set(rig.nodes_of()), "the idle replicas to go")


def test_a_prefiller_is_kept_beside_a_serving_replica_and_answers_only_by_name(rig: Rig) -> None:
    cluster = rig.start(workers=2)
    label(rig, w1="site=dc")
    rig.add("m", "--prefill-selector=site=cd", "--prefill-only", "--max-replicas=1")
    rig.ask(node="w2")
    assert "No prefiller: no node has the labels" in cluster.run("model", "ls").stdout
    cluster.run("model", "set", "m", "--prefill-selector= Site=DC", "--prefill-only")
    wait_for(lambda: rig.nodes_of() == ["w1", "w2"], "a prefiller")
    assert "w1 ready (prefill)" in cluster.run("model", "ls").stdout
    assert ask_preferring(rig, "site=dc") == "w2" and rig.ask(node="w1")["node"] == "w1"

    rig.add("m", "--slots=3")
    assert [replica["current"] for replica in rig.replicas()].count(True) == 2
    assert shown(rig)["prefill-only"] and shown(rig)["prefill-selector"] == "site=dc"
    for flags, cause in [
        (["--selector=site=dc"], "no node to answer requests"),
        (["--selector=node=w1"], "without those of --prefill-only"),
        (["--prefill-selector=", "--prefill-only"], "needs a --prefill-selector"),
        (["--prefill-selector=dc"], "--prefill-selector: 'dc' is not a list"),
    ]:
        assert cause in cluster.run("model", "set", "m", *flags, check=False).stderr
    cluster.run("model", "set", "m", "--prefill-selector=", "--selector=node=w2")
    assert not [key for key in shown(rig) if "prefill" in key]
    wait_for(lambda: rig.nodes_of() == ["w2"], "the prefiller to go")


def test_placement_guesses_by_the_hardware_until_it_has_measured(rig: Rig) -> None:
    cluster = rig.start(workers=2)
    rig.reconfigure("w2", "--gpu-memory", "80GiB", "--model-memory", "4GiB")
    assert cluster.node("w1")["measured_free_bytes"] > GIB // 8
    assert "measured_free_bytes" not in cluster.node("w2")
    rig.add()
    assert rig.ask()["node"] == "w2"
    rig.ask(node="w1")
    rig.report_speed("w1", 1000, decode_tokens_per_second=50)
    rig.report_speed("w2", 2000, decode_tokens_per_second=2)
    assert [replica["decode_tokens_per_second"] for replica in rig.replicas()] in ([50, 2], [2, 50])
    cluster.run("model", "unload", "m")
    assert rig.ask()["node"] == "w1"


def test_each_vllm_model_gets_its_own_gpus_unless_told_to_share(rig: Rig) -> None:
    cluster = rig.start(gpu_memory="80GiB,80GiB,80GiB,80GiB")
    vllm = f"--exec={COMMAND} /opt/bin/vllm serve {{path}}"
    rig.add("one", vllm)
    rig.add("two", f"{vllm} --tensor-parallel-size 2")
    rig.add("shares", vllm, "--gpus=0")
    rig.add("huge", f"{vllm} -tp 4 -pp 2")
    names = ("one", "two", "shares")
    assert [rig.ask(m)["environment"]["CUDA_VISIBLE_DEVICES"] for m in names] == ["0", "1,2", "3"]
    assert "needs 8 for vLLM (see --gpus)" in refusal(rig.ask, "huge")[1]["message"]
    assert "gpus" not in shown(rig, "one") and shown(rig, "shares")["gpus"] == 0
    file = rig.directory / "cluster.json"
    file.write_text(json.dumps(cluster.report("export")))
    assert "No changes" in cluster.run("apply", "-f", file).stdout
