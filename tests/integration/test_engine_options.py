"""A built-in model's options and memory, from `model add` to its engine and back."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from cluster import wait_for
from models import write_architecture, write_projector
from python_package import install_from_wheel
from rig import COMMAND, GIB, refusal
from tiny_model import write_model

MIB = 1 << 20


def value_of(flag, seen):
    return seen["argv"][seen["argv"].index(flag) + 1] if flag in seen["argv"] else None


def allowance_of(seen):
    return int(seen["environment"]["KVYARD_ENGINE_MEMORY"])


def report_health(rig, **health):
    (rig.gates / "draft").write_text(json.dumps(health))
    (rig.gates / "draft").rename(rig.gates / "health")


def await_memory(rig, model, size):
    wait_for(lambda: rig.replicas(model)[0]["memory"] == size, f"{model} to count for {size}")


def add_by_api(cluster, **fields):
    key = cluster.exports["KVYARD_ADMIN_KEY"]
    with cluster.post("/admin/v1/models/add", {"name": "m"} | fields, key) as reply:
        return json.loads(reply.readlines()[-1])["result"]


def test_options_reach_the_engine_and_are_listed(rig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cluster = rig.start(llama_server="bin/llama-server")
    Path("projéctor.gguf").write_bytes(b"eyes")
    flags = ["--engine-arg=--top-k=7", "--engine-arg", "--seed 3", "--cache-type", " Q8_0"]
    flags += ["--sampling", ' {"top_p": 0.9, "stop": "\\n"}\r\n', "--allow-media-urls"]
    rig.add("m", *flags, "--mmproj", "projéctor.gguf")
    seen = rig.ask()
    assert {"--engine-arg=--top-k=7", "--engine-arg=--seed 3"} < set(seen["argv"])
    assert value_of("--cache-type", seen) == "q8_0" and "--allow-media-urls" in seen["argv"]
    assert value_of("--sampling", seen) == '{"stop":"\\n","top_p":0.9}'
    staged = Path(value_of("--mmproj", seen))
    assert staged.read_bytes() == b"eyes" and cluster.directory in staged.parents
    assert "--adapter" not in seen["argv"]
    assert seen["environment"]["KVYARD_LLAMA_SERVER"] == str(tmp_path / "bin/llama-server")
    assert seen["environment"]["KVYARD_ENGINE_OWN_CONTEXT"] == "1"

    options = {
        "engine_args": ["--top-k=7", "--seed 3"],
        "cache_type": "q8_0",
        "sampling": {"top_p": 0.9, "stop": "\n"},
        "allow_media_urls": True,
        "mmproj": str(tmp_path / "projéctor.gguf"),
    }
    (listed,) = cluster.report("model", "ls")
    assert {name: listed[name] for name in options} == options
    add_by_api(cluster, path=listed["path"], **options)
    assert rig.ask()["pid"] == seen["pid"], "the same options are no new revision"

    rig.add("m", "--sampling", "Model", "--mmproj", "None")
    seen = rig.ask()
    assert seen["argv"][-4:] == ["--mmproj", "none", "--sampling", "model"]


def test_a_model_without_options_gets_no_new_flag_and_serves_embeddings_and_ranks(rig):
    cluster = rig.start()
    rig.add()
    for path in ("/v1/embeddings", "/v1/rerank"):
        with cluster.post(path, {"model": "m"}) as reply:
            seen = json.load(reply)
        assert seen["path"] == path
    assert seen["argv"][::2] == ["--socket", "--cache-url", "--name", "--model", "--revision"]
    assert "KVYARD_LLAMA_SERVER" not in seen["environment"]
    assert refusal(cluster.post, "/v1/audio/speech", {"model": "m"})[0] == 404


def test_a_bad_option_is_refused_by_name(rig, tmp_path):
    cluster = rig.start()
    files = {"long": b"{{ a }}" + b"x" * 120 * 1024, "utf16": "{{ a }}".encode("utf-16")}
    for name, content in (files | {"empty": b"", "latin": b"{{ '\xe9' }}"}).items():
        (tmp_path / name).write_bytes(content)
    exec_flags = ["--exec", COMMAND]
    for flags, cause in [
        (["--engine-arg=--port=1"], "--port"),
        (["--cache-type", "q9"], "'q9' is not a cache type"),
        (["--mmproj", tmp_path / "gone.gguf"], "gone.gguf does not exist"),
        (["--sampling", "greedy"], "give 'model', or a JSON object"),
        (["--sampling", "{temperature: 1}"], "not valid JSON"),
        (["--sampling", '{"temprature": 1}'], "did you mean 'temperature'"),
        (["--sampling", '{"id_slot": 1}'], "'id_slot' is not a sampling field"),
        (["--sampling", '{"temperature": 5}'], "from 0 to 2"),
        (["--sampling", '{"top_k": 1.5}'], "whole number"),
        (["--sampling", '{"stop": [1]}'], "strings"),
        (["--chat-template-file", tmp_path / "long"], "120 KiB"),
        (["--chat-template-file", tmp_path / "utf16"], "save it as UTF-8"),
        (["--chat-template-file", tmp_path / "latin"], "not valid UTF-8"),
        (["--chat-template-file", tmp_path / "empty"], "not a Jinja template"),
        (["--chat-template", "gone.jinja"], "cannot open gone.jinja"),
        (["--chat-template", "chatml", "--chat-template-file", "x"], "only one of"),
        ([*exec_flags, "--engine-arg=--top-k=1"], "--engine-arg is for the built-in engine"),
        ([*exec_flags, "--cache-type", "q8_0"], "--cache-type is for the built-in engine"),
        ([*exec_flags, "--mmproj", "none"], "--mmproj is for the built-in engine"),
        ([*exec_flags, "--sampling", "model"], "--sampling is for the built-in engine"),
        ([*exec_flags, "--allow-media-urls"], "--allow-media-urls is for the built-in engine"),
    ]:
        done = cluster.run("model", "add", "m", rig.checkpoint(), *flags, check=False)
        assert done.returncode == 1 and cause in done.stderr, flags
    for field in ("engine_args", "cache_type", "mmproj", "chat_template", "allow_media_urls"):
        status, error, _ = refusal(add_by_api, cluster, path=str(rig.checkpoint()), **{field: [1]})
        assert status == 400 and field in error["message"]
    assert cluster.report("model", "ls") == []


# Jinja drops one final newline, and with lstrip_blocks the indent of a tag.
TEMPLATES = {
    "{{ 1 }}\nAssistant:\n": "{{ 1 }}\nAssistant:",
    " é{{ 1 }}\nAssistant: \n": "{{ '' }} é{{ 1 }}\nAssistant: {{ '' }}",
    "\n  {% if 1 %}a{% endif %}\n\n": "{{ '' }}\n  {% if 1 %}a{% endif %}\n{{ '' }}",
    "  {% if 1 %}a{% endif %}<bot>\n\n": "{% if 1 %}a{% endif %}<bot>\n{{ '' }}",
    "{{ 1 }}".ljust(120 * 1024, "\n"): "{{ 1 }}".ljust(120 * 1024 - 1, "\n") + "{{ '' }}",
}


def test_a_template_from_a_file_keeps_the_white_space_that_jinja_would(rig, tmp_path):
    rig.start()
    file = tmp_path / "chat template"
    for number, (saved, given) in enumerate(TEMPLATES.items()):
        file.write_bytes(b"\xef\xbb\xbf" + saved.replace("\n", "\r\n").encode())
        rig.add(f"m{number}", "--chat-template" if number % 2 else "--chat-template-file", file)
        assert value_of("--chat-template", rig.ask(f"m{number}")) == given
    rig.add("named", "--chat-template", "chatml")
    assert value_of("--chat-template", rig.ask("named")) == "chatml"


def test_the_projector_beside_a_model_is_staged_unless_it_leaves_the_roots(rig, tmp_path):
    root = tmp_path / "models"
    root.mkdir()
    cluster = rig.start(model_roots=root)
    write_architecture(root / "model.gguf", "llama")
    projector = root / "mmproj-model.gguf"
    write_projector(projector)
    added = cluster.report("model", "add", "m", "model.gguf")
    assert added["mmproj"] == str(projector)
    assert Path(value_of("--mmproj", rig.ask())).read_bytes() == projector.read_bytes()
    blind = cluster.report("model", "add", "blind", "model.gguf", "--mmproj", "none")
    assert added["memory"] - blind["memory"] >= projector.stat().st_size
    projector.symlink_to(projector.rename(tmp_path / "elsewhere.gguf"))
    assert "mmproj" not in cluster.report("model", "add", "confined", "model.gguf")


def test_a_replica_counts_for_its_allowance_and_then_for_what_its_engine_reports(rig, tmp_path):
    cluster = rig.start(model_memory="2GiB")
    path = write_model(tmp_path / "tiny.gguf", context=1 << 23)
    added = cluster.report("model", "add", "m", path)
    assert path.stat().st_size < added["memory"] < GIB and added["memory_wanted"] > 2 * GIB
    first = allowance_of(rig.ask())
    assert first == added["memory"] + (2 * GIB - added["memory"]) // 2
    cluster.run("model", "load", "m")
    assert rig.replicas()[0]["memory"] == first

    report_health(rig, memory_bytes=512 * MIB, context_tokens=4096)
    rig.ask()
    await_memory(rig, "m", 512 * MIB)
    assert rig.replicas()[0]["context"] == 4096
    cluster.run("model", "add", "second", path)
    spare = 2 * GIB - 512 * MIB - added["memory"]
    assert allowance_of(rig.ask("second")) == added["memory"] + spare // 2

    smaller = cluster.report("model", "add", "q8", path, "--cache-type", "q8_0")
    assert smaller["memory_wanted"] < added["memory_wanted"]
    short = cluster.report("model", "add", "short", path, "--context", "512")
    assert allowance_of(rig.ask("short")) == short["memory_wanted"]


def test_an_allowance_is_evicted_and_rolled_over_like_a_declared_size(rig, tmp_path):
    cluster = rig.start(model_memory="2GiB")
    path = write_model(tmp_path / "tiny.gguf", context=1 << 23)
    cluster.run("model", "add", "m", path)
    old = allowance_of(rig.ask())
    added = cluster.report("model", "add", "m", path, "--threads", "1")
    assert added["memory"] <= allowance_of(rig.ask()) <= 2 * GIB - old
    rig.add("large", "--memory", "1900MiB")
    cluster.run("model", "load", "large")
    wait_for(lambda: not rig.replicas(), "the eviction")


def test_a_declared_size_stays_and_a_file_size_only_grows(rig, tmp_path):
    cluster = rig.start(model_memory="20GiB")
    report_health(rig, memory_bytes=5 * GIB, context_tokens=64)
    cluster.run("model", "add", "declared", write_model(tmp_path / "t.gguf"), "--memory", "3GiB")
    assert allowance_of(rig.ask("declared")) == 3 * GIB
    wait_for(lambda: "context" in rig.replicas("declared")[0], "the engine's report")
    assert rig.replicas("declared")[0]["memory"] == 3 * GIB

    added = cluster.report("model", "add", "m", rig.checkpoint(content=b"x" * 1024))
    assert added["memory"] == 1024 and "memory_wanted" not in added
    assert allowance_of(rig.ask()) == 1024 + (17 * GIB - 1024) // 2
    await_memory(rig, "m", 5 * GIB)
    report_health(rig, memory_bytes=10)
    rig.ask()
    await_memory(rig, "m", 1024)


def test_serving_without_the_store_is_said_everywhere_until_it_ends(rig):
    cluster = rig.start()
    cause = "the self-test failed: " + "é" * 280
    report_health(rig, no_reuse=f"{cause}\x1b[2J")
    rig.add()
    rig.ask()
    shown = wait_for(lambda: rig.replicas()[0].get("no_reuse"), "the cause")
    assert shown.startswith(cause) and "\x1b" not in shown
    assert f"without the block store on w1: {cause}" in cluster.run("model", "ls").stdout
    assert cluster.report("status")["models"][0]["replicas"][0]["no_reuse"] == shown
    wait_for(lambda: f"m serves without the block store: {cause}" in cluster.log(), "the log")
    checks = cluster.report("doctor", check=False)["checks"]
    (warning,) = (check for check in checks if check["check"] == "reuse")
    assert warning["status"] == "warning" and cause in warning["detail"]
    report_health(rig, snapshots=True)
    rig.ask()
    wait_for(lambda: rig.replicas()[0].get("snapshots"), "the next report")
    assert "block store" not in cluster.run("model", "ls").stdout


def test_a_worker_without_a_llama_server_is_given_no_built_in_model(
    needs_engine, rig, build, tmp_path
):
    rig.start(engine=build / "kvyard-engine-llama", llama_server=tmp_path / "gone")
    rig.cluster.run("model", "add", "m", write_model(tmp_path / "m.gguf"))
    assert "w1 has no kvyard-engine-llama or no llama-server" in refusal(rig.ask)[1]["message"]
    rig.add("other", "--exec", COMMAND)
    assert rig.ask("other")["node"] == "w1"


def test_the_directory_of_a_killed_engine_is_removed(rig):
    cluster = rig.start()
    rig.add()
    seen = rig.ask()
    directory = cluster.directory / "w1/sockets" / f"{value_of('--socket', seen)}.d"
    assert list(directory.iterdir())
    os.kill(seen["pid"], signal.SIGKILL)
    wait_for(lambda: not directory.exists(), "its removal")


# What an engine does for a prompt of 32 blocks: it stores them, and a snapshot after `depth`.
PREFILL = """
import os, sys
site, seed, depth = sys.argv[1], *map(int, sys.argv[2:])
sys.path.insert(0, site)
import kvyard
identity = kvyard.Identity(model="m")
blocks = kvyard.prefixes(range(seed, seed + 32), 1)
resumed = blocks[:depth] + kvyard.prefixes([9998, 9999], 1, parent=blocks[depth - 1])
with kvyard.Client("fd://3", os.environ["KVYARD_API_KEY"], timeout=60) as client:
    client.lookup(identity, blocks)
    for chain in (blocks, resumed):
        assert client.put(identity, chain, [b"state"] * len(chain))
    print(client.lookup(identity, resumed).count)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return install_from_wheel(tmp_path_factory.mktemp("wheel"))


def test_a_prompt_goes_to_its_deepest_snapshot_though_every_node_has_its_blocks(rig, site):
    rig.start(workers=2)
    report_health(rig, snapshots=True, prefill_tokens_per_second=1, block_tokens=16)
    rig.add()
    nodes = ("w1", "w2")
    for node in nodes:
        rig.ask(node=node)
    wait_for(lambda: all(replica.get("snapshots") for replica in rig.replicas()), "the reports")
    homes = dict(enumerate(nodes * 3))
    for seed, home in homes.items():
        for node in sorted(nodes, key=lambda node: node == home):
            depth = 24 if node == home else 8
            run = [sys.executable, "-c", PREFILL, str(site), str(seed), str(depth)]
            assert int(rig.ask(node=node, prompt=str(seed) * 4096, run=run)["output"]) == depth + 2
    for seed, home in homes.items():
        wait_for(lambda: not any(replica["requests"] for replica in rig.replicas()), "idleness")
        assert rig.ask(prompt=str(seed) * 4096)["node"] == home
