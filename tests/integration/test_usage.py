"""Usage that is counted, stored and reported; token rates; and where a request's time went."""

import csv
import io
import json
import os
import re
import signal
import socket
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from cluster import host_nats_server, wait_for
from engine_rig import add, connect, noise
from models import write_embedder
from rig import COMMAND, refusal
from tiny_model import write_model

COUNTS = ("requests", "prompt_tokens", "cached_tokens", "completion_tokens")
ENDLESS = {"model": "tiny", "max_tokens": 3000, "ignore_eos": True}


def counts(cluster, *flags):
    """Summed over the rows."""
    rows = cluster.report("usage", *flags)
    return [sum(row[name] for row in rows) for name in COUNTS]


def new_tenant(cluster, name, *flags):
    return cluster.report("tenant", "add", name, *flags)["api_key"]


def timing(headers):
    parts = re.findall(r'(\w+);(?:dur=([\d.]+)|desc="(\w+)")', headers["Server-Timing"])
    return {name: word or float(time) for name, time, word in parts}


def log_line(cluster, message, request_id):
    pattern = rf"{message} request_id={request_id} (.*)"
    line = wait_for(lambda: re.search(pattern, cluster.log()), f"'{message}' in the log")[1]
    return dict(field.split("=", 1) for field in line.split())


def post_to(url, key, body):
    """The status and headers."""
    headers = {"Authorization": f"Bearer {key}"}
    request = urllib.request.Request(url + "/v1/completions", json.dumps(body).encode(), headers)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            reply.read()
            return reply.status, reply.headers
    except urllib.error.HTTPError as error:
        return error.code, error.headers


@pytest.fixture(scope="module")
def cluster(needs_engine, up_for_module, tmp_path_factory):
    cluster, models = up_for_module(), tmp_path_factory.mktemp("models")
    add(cluster, "tiny", write_model(models / "tiny.gguf"))
    add(cluster, "embedder", write_embedder(models / "embedder.gguf", False))
    return cluster


def test_each_phase_of_a_first_token_is_in_the_header_the_log_and_the_status(cluster):
    def ask(node, prompt, **fields):
        body = {"model": "tiny", "prompt": prompt, "max_tokens": 2} | fields
        with cluster.post("/v1/completions", body, node=node) as reply:
            reply.read()
        return timing(reply.headers), reply.headers["X-Request-Id"]

    prompt = noise(2200, "phases")
    cold, request_id = ask("w1", prompt)
    assert list(cold) == ["queue", "load", "pull", "prefill", "cache"]
    assert cold["cache"] == "absent" and cold["load"] > 0 and cold["prefill"] > 0
    line = log_line(cluster, "request ended", request_id)
    phases = [int(line[f"{name}_ms"]) for name in ("queue", "load", "pull", "prefill")]
    assert phases == pytest.approx(list(cold.values())[:4], abs=1.1)
    assert sum(phases) <= int(line["first_token_ms"]) and line["cache"] == "absent"

    warm, _ = ask("w1", prompt, stream=True)
    assert (warm["cache"], warm["load"]) == ("ram", 0) and warm["pull"] > 0
    assert ask("w2", prompt)[0]["cache"] == "peer"
    assert ask("w1", prompt, cache_prompt=False)[0]["cache"] == "bypassed"
    assert ask("w1", "Hi")[0]["cache"] == "short"
    status = cluster.report("status")
    assert all(status["recent"]["first_token_mean_ms"][name] > 0 for name in ("load", "prefill"))
    assert status["recent"]["completion_tokens"] == counts(cluster)[3] > 0
    assert status["models"][0]["queued"] == {"frontend": 0, "workers": 0}
    assert "first token, mean: queue" in cluster.run("status").stdout


def test_the_built_in_engine_is_counted_exactly_in_every_api(cluster):
    key, expected = new_tenant(cluster, "exact"), [0, 0, 0, 0]
    text = noise(300, "exact")
    chat = {"model": "tiny", "max_tokens": 7, "messages": [{"role": "user", "content": text}]}

    def ask(path, body):
        with cluster.post(path, body, key, "w1") as reply:
            return reply.read()

    def expect(prompt, cached, completion):
        expected[:] = map(sum, zip(expected, (1, prompt, cached, completion), strict=True))
        assert counts(cluster, "--tenant", "exact") == expected

    batch = {"model": "tiny", "prompt": ["one", "three"], "n": 3, "max_tokens": 5}
    batch |= {"ignore_eos": True, "service_tier": "flex"}
    prompts = json.loads(ask("/v1/completions", batch))["usage"]["prompt_tokens"]
    expect(prompts, 0, 30)
    for options in ({}, {"stream_options": {"include_usage": False}}, {"stream_options": None}):
        assert b"usage" not in ask("/v1/completions", batch | {"stream": True} | options)
        expect(prompts, 0, 30)
    asked = ask(
        "/v1/completions", batch | {"stream": True, "stream_options": {"include_usage": True}}
    )
    assert b'"completion_tokens":30' in asked.replace(b" ", b"")
    expect(prompts, 0, 30)

    usage = json.loads(ask("/v1/chat/completions", chat))["usage"]
    expect(usage["prompt_tokens"], 0, usage["completion_tokens"])
    told = json.loads(ask("/v1/messages", chat))["usage"]
    assert told["cache_read_input_tokens"] >= 256
    expect(usage["prompt_tokens"], told["cache_read_input_tokens"], told["output_tokens"])
    ask("/v1/messages/count_tokens", chat)
    assert refusal(ask, "/v1/chat/completions", chat | {"temperature": 9})[0] == 400
    vectors = json.loads(ask("/v1/embeddings", {"model": "embedder", "input": ["a cat"] * 50}))
    expect(vectors["usage"]["prompt_tokens"], 0, 0)


def generated(cluster):
    """What the engines on w1 say that they have generated since they started."""
    tokens = 0
    for path in (cluster.directory / "w1").glob("*/[0-9]*.sock"):
        directory = os.open(path.parent, os.O_PATH)
        with closing(connect(directory, path.name)) as engine:
            os.close(directory)
            engine.request("GET", "/health")
            tokens += json.load(engine.getresponse())["generated_tokens"]
    return tokens


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_is_counted_for_what_the_engine_computed(cluster, stream):
    name = f"leaves-{stream}"
    key, prompt = new_tenant(cluster, name), noise(200, name)
    with cluster.post("/v1/completions", {"model": "tiny", "prompt": prompt}, node="w1") as reply:
        tokens = json.load(reply)["usage"]["prompt_tokens"]
    before = generated(cluster)
    body = json.dumps(ENDLESS | {"prompt": prompt, "stream": stream, "n": 8})
    url = urlsplit(cluster.url)
    with socket.create_connection((url.hostname, url.port)) as client:
        client.sendall(
            f"POST /v1/completions HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\n"
            f"X-Request-Id: {name}\r\nX-Kvyard-Node: w1\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        wait_for(lambda: generated(cluster) > before + 20, "some output")
    assert log_line(cluster, "request ended", name)["status"] == "499"
    counted = log_line(cluster, "request counted", name)
    output = generated(cluster) - before
    assert int(counted["completion_tokens"]) == output
    assert counts(cluster, "--tenant", name) == [1, tokens, 0, output]


def test_after_a_restart_a_hit_is_from_the_disk(cluster):
    body = {"model": "tiny", "prompt": noise(300, "disk"), "max_tokens": 1}
    cluster.post("/v1/completions", body, node="w1").read()
    cluster.stop()
    with cluster.start().post("/v1/completions", body, node="w1") as reply:
        assert timing(reply.headers)["cache"] == "disk"


def test_a_request_that_is_retried_counts_once_and_a_queue_shows(rig):
    cluster = rig.start()
    rig.add("m", "--slots", "1")
    cluster.run("model", "load", "m")
    [[engine, _]] = rig.starts()
    rig.gate(f"mute.{engine}")
    body = {"model": "m", "prompt": "x" * 40, "stream": True, "events": 3}

    def queued():
        return sum(cluster.report("status")["models"][0]["queued"].values())

    with ThreadPoolExecutor(4) as pool:
        replies = [pool.submit(post_to, cluster.url, cluster.api_key, body) for _ in range(4)]
        try:
            wait_for(lambda: queued() == 3, "a queue")
            assert "ON THIS FRONTEND" in cluster.run("status").stdout
        finally:
            os.kill(engine, signal.SIGKILL)
        assert [reply.result()[0] for reply in replies] == [200] * 4
    assert "did not finish the request" in cluster.log()
    assert counts(cluster) == [4, 40, 0, 12]


def test_other_engines_are_asked_for_usage_or_else_estimated(rig):
    cluster = rig.start(workers=1)
    rig.add("m", "--exec", COMMAND, "--stateless", "--allow-path", "/v1/responses")
    chunk = b'data: {"choices": [{"text": "12345678"}]}\n\n'
    usage = b'data: {"choices": [], "usage": {"prompt_tokens": 70, "completion_tokens": 9}}\n\n'
    done = b"data: [DONE]\n\n"

    def ask(reply, path="/v1/completions", **fields):
        (rig.gates / "reply").write_bytes(reply)
        with cluster.post(path, {"model": "m", "prompt": "x" * 40} | fields) as answer:
            return answer.read(), answer.headers

    heard, headers = ask(chunk + usage + done, stream=True, stream_options={"mine": 1})
    assert heard == chunk + done and list(timing(headers)) == ["queue", "load", "prefill"]
    options = json.loads((rig.gates / "request").read_text())["body"]["stream_options"]
    assert options == {"mine": 1, "include_usage": True}
    assert counts(cluster) == [1, 70, 0, 9]

    _, headers = ask(chunk * 3 + done, stream=True)
    assert counts(cluster) == [2, 70 + 10, 0, 9 + 6]
    assert log_line(cluster, "request ended", headers["X-Request-Id"])["count"] == "estimate"

    native = {"input_tokens": 20, "input_tokens_details": {"cached_tokens": 16}, "output_tokens": 5}
    _, headers = ask(json.dumps({"usage": native, "pad": "x" * 9000}).encode(), "/v1/responses")
    assert counts(cluster) == [3, 100, 16, 20] and timing(headers)["cache"] == "engine"


def use(rig, key=None, model="m"):
    rig.ask(model, key, usage={"prompt_tokens": 100, "completion_tokens": 10})


def test_a_server_that_refuses_stream_options_gets_streams_without_them(rig):
    cluster = rig.start()
    rig.add("m", "--exec", COMMAND)
    rig.gate("strict")
    body = {"model": "m", "stream": True, "events": 2}
    for _ in range(3):
        with cluster.post("/v1/completions", body) as reply:
            assert reply.read().count(b"data: ") == 2
    assert cluster.log().count("trying it without stream_options") == 1
    own = body | {"stream_options": {"include_usage": True}}
    assert refusal(cluster.post, "/v1/completions", own)[0] == 422
    assert [row["requests"] for row in cluster.report("usage")] == [3]


def test_reports_filter_split_and_keep_names_as_text(rig):
    cluster = rig.start()
    formula, model = '=HYPERLINK("x",1)', "Mö, del; 2"
    rig.add(), rig.add(model)
    assert cluster.report("usage") == []
    key = new_tenant(cluster, formula)
    named = cluster.report("tenant", "key", "add", formula, "ci")["api_key"]
    use(rig), use(rig, key, model), use(rig, named, model)
    cluster.run("model", "rm", model)
    cluster.run("tenant", "rm", formula)

    row = dict(zip(("tenant", "model", *COUNTS), (formula, model, 2, 200, 0, 20), strict=True))
    assert cluster.report("usage", "--model", " mö, DEL; 2 ") == [row]
    rows = list(csv.reader(io.StringIO(cluster.run("usage", "--csv").stdout)))
    assert rows[:2] == [list(row), ["'" + formula, model, "2", "200", "0", "20"]]
    split = cluster.report("usage", "--by", "Key, hour", "--tenant", formula)
    assert {each["key"] for each in split} == {"ci", "default"}
    hour = split[0]["hour"]
    assert counts(cluster, "--key", "CI") == [1, 100, 0, 10]
    assert cluster.run("usage", "--by", "key").stdout.split()[:3] == ["TENANT", "KEY", "MODEL"]

    for since in ("24h", "7 Days", "2 weeks ago", "yesterday", "2020-01", "1 Jan 2020 6 pm +02:00"):
        assert counts(cluster, "--since", since)[0] == 3
    assert counts(cluster, "--since", "2999-01-01")[0] == 0
    assert counts(cluster, "--until", hour, "--tenant", formula)[0] == 0
    for flags, cause in (
        (["--since", "01/02/2026"], "the day or the month first"),
        (["--since", "7"], "such as 24h"),
        (["--since", "1d", "--until", "2d"], "is not after"),
        (["--by", "day"], "key, hour or both"),
        (["--tenant", "a", "--tenant", "b"], "once"),
        (["--csv", "--json"], "not both"),
    ):
        assert cause in cluster.run("usage", *flags, check=False).stderr
    assert refusal(cluster.get, "/admin/v1/usage", cluster.api_key)[0] == 401


@pytest.mark.parametrize("nats", [None, host_nats_server()], ids=["bundled", "host"])
def test_usage_outlasts_a_stop_a_kill_and_an_outage(rig, nats):
    cluster = rig.start(**({"nats_server": nats} if nats else {}))
    rig.nats_server = nats
    rig.add()
    use(rig)
    cluster.stop()
    cluster.settings["KVYARD_USAGE_RETENTION"] = "90d"
    cluster.start()
    assert counts(cluster) == [1, 100, 0, 10]
    second = rig.second_frontend()

    def stored():
        """As the frontend that served nothing sees it."""
        done = cluster.run("usage", "--json", "--url", second, "--since", "1h", check=False)
        return done.returncode == 0 and json.loads(done.stdout)[0]

    use(rig)
    rig.kill("nats")
    assert "cannot report the usage" in cluster.run("usage", check=False).stderr
    rig.restart("nats")
    wait_for(lambda: cluster.run("usage", check=False).returncode == 0, "NATS")
    with cluster.post("/v1/completions", {"model": "m", "stream": True}):
        row = wait_for(lambda: (row := stored()) and row["requests"] == 3 and row, "a flush")
        assert row["completion_tokens"] > 20
        rig.kill("frontend")
    assert stored()["completion_tokens"] >= row["completion_tokens"]
    [meta] = cluster.directory.rglob("kvyard_usage/meta.inf")
    assert json.loads(meta.read_text())["max_age"] == 90 * 86400 * 10**9
    join = ["--join", cluster.directory / "frontend.join", "--dir", rig.directory / "3"]
    brief = cluster.run("frontend", *join, "--usage-retention", "1m", check=False)
    assert "at least a day" in brief.stderr


def test_a_token_rate_holds_against_a_burst_at_two_frontends(rig):
    cluster = rig.start(shifted=True)
    rig.add()
    rig.ask()
    limits = ["--tokens-per-minute", "2000", "--requests-per-minute", "600"]
    key = new_tenant(cluster, "acme", *limits)
    urls = [cluster.url, rig.second_frontend()]
    body = {"model": "m", "prompt": "x" * 200, "max_tokens": 50}
    body["usage"] = {"prompt_tokens": 50, "completion_tokens": 50}
    wait_for(lambda: post_to(urls[1], cluster.api_key, body)[0] == 200, "the second frontend")

    status, headers = post_to(urls[0], key, body)
    assert status == 200 and {
        name.removeprefix("x-ratelimit-"): value
        for name, value in headers.items()
        if name.startswith("x-ratelimit-")
    } == {
        **{"limit-requests": "600", "remaining-requests": "599", "reset-requests": "1s"},
        **{"limit-tokens": "2000", "remaining-tokens": "1950", "reset-tokens": "1m"},
    }
    with ThreadPoolExecutor(60) as pool:
        replies = list(pool.map(lambda n: post_to(urls[n % 2], key, body), range(60)))
    served = 1 + sum(status == 200 for status, _ in replies)
    assert 16 <= served <= 24 and {status for status, _ in replies} == {200, 429}

    status, error, headers = refusal(rig.ask, key=key, prompt="x" * 4000)
    assert (status, error["code"]) == (429, "rate_limit_exceeded")
    assert "2000 tokens a minute" in error["message"] and 1 <= int(headers["Retry-After"]) <= 60
    assert rig.ask()["node"] == "w1"
    assert counts(cluster, "--tenant", "acme")[0] <= served
    rig.shift("frontend", 61)
    wait_for(lambda: post_to(urls[0], key, body)[0] == 200, "the next minute")
