"""`cache warm`, `cache ls` and `cache rm`, with the built-in engine."""

import json
import re
import shutil
import subprocess
import urllib.request

import pytest
from cluster import wait_for
from engine_rig import add, noise
from models import TOOL_TEMPLATE, WEATHER_TOOL, write_architecture

BLOCK = 64
CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    return {
        name: write_architecture(directory / f"{name}.gguf", name)
        for name in ("llama", "gemma3", "qwen35")
    }


@pytest.fixture(scope="module")
def cluster(needs_engine, up_for_module, files, tmp_path_factory):
    cluster = up_for_module(workers=3)
    template = tmp_path_factory.mktemp("template") / "tools.jinja"
    template.write_text(TOOL_TEMPLATE)
    for name, path in files.items():
        add(cluster, name, path, "--chat-template-file", template)
    cluster.run("node", "set", "w3", "--label", "site=office")
    return cluster


@pytest.fixture
def text(request):
    return noise(1000, request.node.name)


def run_warm(cluster, model, request, *flags):
    data = request if isinstance(request, bytes) else json.dumps(request).encode()
    command = [cluster.program, "cache", "warm", model, "--file", "-", "--json", *flags]
    return subprocess.run(command, input=data, env=cluster.environment(), capture_output=True)


def warm(cluster, model, request, *flags):
    done = run_warm(cluster, model, request, *flags)
    assert done.returncode == 0, (done.stderr, done.stdout)
    return json.loads(done.stdout)


def system(text, *more):
    return {"messages": [{"role": "system", "content": text}, *more]}


def user(text):
    return {"role": "user", "content": text}


def states(prefix):
    return {node["node"]: node["state"] for node in prefix["nodes"]}


def cached(cluster, model, node, request, path=CHAT, key=None):
    """Tokens of the prompt that the node held itself."""
    body = request | {"model": model, "max_tokens": 1, "max_output_tokens": 1}
    with cluster.post(path, body, key, node) as reply:
        usage, source = json.load(reply)["usage"], reply.headers["Server-Timing"]
    assert "peer" not in source
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    return details["cached_tokens"] if details else usage["cache_read_input_tokens"]


@pytest.mark.parametrize("model", ["llama", "gemma3", "qwen35"])
def test_a_system_prompt_is_a_hit_on_nodes_that_had_no_replica(cluster, model, text):
    result = warm(cluster, model, system(text))
    assert states(result) == {"w1": "warm", "w2": "warm", "w3": "warm"}
    assert result["cached_tokens"] == 0
    other = next(node for node in ("w3", "w2") if node != result["computed_on"])
    assert cached(cluster, model, other, system(text, user("Another question"))) > len(text) - BLOCK
    assert cluster.report("cache", "ls") == []


@pytest.mark.parametrize("length", [390, 410, 430])
def test_a_hybrid_resumes_after_the_system_text_and_after_a_document(cluster, text, length):
    opening, document = text[:500], text[500:][:length]
    result = warm(cluster, "qwen35", system(opening, user(document)), "--selector", "site=office")
    assert states(result) == {"w3": "warm"}
    asked = system(opening, user(document + "\nWhat is this about?"))
    assert cached(cluster, "qwen35", "w3", asked) > len(opening) + length - BLOCK
    assert cached(cluster, "qwen35", "w3", system(opening, user("Hello"))) > len(opening) - BLOCK


def test_a_prefix_that_is_in_use_is_not_computed_again(cluster, text):
    asked = system(text, user("First"))
    assert cached(cluster, "qwen35", "w3", asked) == 0
    assert warm(cluster, "qwen35", system(text))["cached_tokens"] > len(text) - BLOCK


def test_requests_of_every_api_are_taken_as_they_were_saved(cluster, text, tmp_path):
    schema = WEATHER_TOOL["function"]["parameters"]
    forms = {
        CHAT: system("a" + text) | {"tools": [WEATHER_TOOL], "cache_salt": "ours", "stream": True},
        "/v1/completions": {"prompt": "b" + text, "model": "gpt-4o", "n": 3},
        "/v1/responses": {"instructions": "c" + text},
        "/v1/messages": {"system": "d" + text, "tools": [{"name": "f", "input_schema": schema}]},
    }
    questions = {
        CHAT: system("a" + text, user("Hi")) | {"stream": False},
        "/v1/completions": {"prompt": "b" + text + " and more", "n": 1},
        "/v1/responses": {"input": "Hi"},
        "/v1/messages": {"messages": [user("Hi")]},
    }
    path = tmp_path / "request.json"
    for route, form in forms.items():
        path.write_text(json.dumps(form, indent=2), encoding="utf-8-sig", newline="\r\n")
        assert "Warm on 3 of 3 nodes" in cluster.run("cache", "warm", "llama", "-f", path).stdout
        assert cached(cluster, "llama", "w3", form | questions[route], route) > len(text) - BLOCK
    unsalted = system("a" + text) | {"tools": [WEATHER_TOOL]}
    assert cached(cluster, "llama", "w3", unsalted) < len(text) // 2


def test_bad_input_is_refused_with_its_cause(cluster, text):
    good = system(text)
    cluster.run("tenant", "add", "small", "--max-bytes", "4KiB")
    cluster.run("tenant", "add", "narrow", "--model", "gemma3")
    for cause, model, request, *flags in [
        ("must be the JSON body", "llama", text.encode()),
        ("save it as UTF-8", "llama", json.dumps(good).encode("utf-16")),
        ("line 2", "llama", b'{"prompt":\n}'),
        ("no 'messages'", "llama", {"text": text}),
        ("shorter than a block", "llama", {"prompt": "Hi"}),
        ("maximum context length", "llama", {"prompt": text * 2000}),
        ("as a request to /v1/responses", "llama", {"input": text, "conversation": "c"}),
        ("no model named 'nope'", "nope", good),
        ("no tenant named 'nope'", "llama", good, "--tenant", "nope"),
        ("may not use model llama", "llama", good, "--tenant", "narrow"),
        ("tenant's quota", "llama", good, "--tenant", "small"),
        ("has all of those labels", "llama", good, "--selector", "site=ofice"),
        ("--keep must be", "llama", good, "--keep", "0"),
    ]:
        done = run_warm(cluster, model, request, *flags)
        assert done.returncode != 0 and cause in done.stderr.decode(), done.stderr
    assert "cache ls" in cluster.run("cache", "rm", "0123", check=False).stderr
    assert text[:40] not in cluster.log()


def test_a_kept_prefix_is_renewed_and_ends_with_its_time_its_tenant_or_its_revision(
    cluster, files, text
):
    def listed():
        return {prefix["id"]: prefix["state"] for prefix in cluster.report("cache", "ls")}

    cluster.run("tenant", "add", "acme")
    first = warm(cluster, "llama", system(text), "--keep", "1h")
    theirs = warm(cluster, "llama", system(text), "--keep", "1h", "--tenant", " ACME ")
    changed = warm(cluster, "gemma3", system(text), "--keep", "7 days")
    assert listed() == {first["id"]: "warm", theirs["id"]: "warm", changed["id"]: "warm"}
    renewed = warm(cluster, "llama", system(text), "--keep", "2s")
    assert (renewed["id"], theirs["cached_tokens"]) == (first["id"], 0)
    cluster.run("tenant", "purge", "acme")
    cluster.run("model", "unload", "gemma3")
    add(cluster, "gemma3", files["gemma3"], "--context", "2048")
    wait_for(lambda: listed() == {changed["id"]: "outdated"}, "the others to end")
    assert "warm it again" in cluster.run("cache", "ls").stdout
    cluster.run("model", "rm", "gemma3")
    assert listed() == {}


def test_a_kept_prefix_outlasts_eviction_and_reaches_nodes_that_restart(
    needs_engine, rig, build, files, text
):
    def fill(node):
        """Puts a block that fits only if all others are evicted."""
        payload = rig.directory / "payload"
        payload.write_bytes(bytes(1_900_000))
        flags = ["--url", cluster.node(node)["local_url"], "--tokens", "1", "--file", payload]
        return cluster.report("block", "put", *flags, check=False)["status"]

    engine = build / "kvyard-engine-llama"
    cluster = rig.start(workers=2, engine=engine, ram_budget="2MiB", disk_budget=0)
    add(cluster, "m", files["llama"])
    kept = warm(cluster, "m", system(text), "--keep", "1h")
    assert 1 / 4 < kept["bytes"] / (2 << 20) < 1 / 2
    refused = run_warm(cluster, "m", system(text[::-1]), "--keep", "1h")
    assert refused.returncode != 0
    assert states(json.loads(refused.stdout)) == {"w1": "no_room", "w2": "no_room"}
    admin = {"Authorization": f"Bearer {cluster.exports['KVYARD_ADMIN_KEY']}"}
    with cluster.open(urllib.request.Request(cluster.url + "/metrics", headers=admin)) as reply:
        gauges = re.findall(r'kvyard_warm_prefixes{.*state="(\w+)".*} 1\n', reply.read().decode())
    assert sorted(gauges) == ["no_room", "no_room", "warm", "warm"]
    cluster.run("cache", "rm", json.loads(refused.stdout)["id"][:6].upper())
    assert (fill("w1"), fill("w2")) == ("NO_SPACE", "NO_SPACE")

    # Another frontend carries on, with the record from a backup.
    backup, join = rig.directory / "backup", ["--join", cluster.directory / "frontend.join"]
    cluster.run("backup", backup, *join)
    rig.kill("frontend")
    rig.kill("nats")
    shutil.rmtree(cluster.directory / "nats")
    rig.restart("nats")
    cluster.run("restore", backup, *join)
    rig.restart("frontend")
    first = kept["computed_on"]
    rig.reconfigure(first, "--data-listen", "none")
    wait_for(lambda: cluster.node(first)["blocks"] >= len(text) // BLOCK, "the copy")
    wait_for(lambda: cluster.report("cache", "ls")[0]["state"] == "warm", "its report")
    assert fill(first) == "NO_SPACE"
    assert cached(cluster, "m", first, system(text, user("Hi"))) > len(text) - BLOCK

    assert cluster.report("cache", "rm", kept["id"])["unconfirmed"] == []
    assert fill("w2" if first == "w1" else "w1") == "OK"
