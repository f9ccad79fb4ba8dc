"""No owner gets a hit on another's prompt, and no state is used that is not proven right."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.error import HTTPError

import pytest
from cluster import ROOT, wait_for
from engine_rig import add, noise, wrap_server
from models import png, png_url, write_architecture, write_embedder, write_projector
from rig import refusal


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_architecture(tmp_path_factory.mktemp("model") / "m.gguf", "llama")


@pytest.fixture(scope="module")
def cluster(server, up_for_module, model, tmp_path_factory):
    cluster = up_for_module(workers=1, llama_server=server)
    add(cluster, "llama", model)
    hybrid = write_architecture(tmp_path_factory.mktemp("hybrid") / "m.gguf", "qwen35")
    add(cluster, "qwen35", hybrid)
    cluster.other = cluster.report("tenant", "add", "other")["api_key"]
    return cluster


def ask(cluster, model, content, key=None, **fields):
    messages = [{"role": "user", "content": content}]
    body = {"model": model, "messages": messages, "max_tokens": 24, "temperature": 0} | fields
    with cluster.post("/v1/chat/completions", body, key) as response:
        return json.load(response)


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def said(reply):
    return reply["choices"][0]["message"]["content"]


@pytest.mark.parametrize("name", ["llama", "qwen35"])
@pytest.mark.parametrize(
    "fields",
    [{"id_slot": slot} for slot in (-1, 0, 1, 6)]
    + [{"n": 3}, {"n_cmpl": 3}, {"n_cache_reuse": 1, "n_keep": -1}, {"prompt": "x"}],
    ids=str,
)
def test_no_field_finds_another_tenants_prompt(cluster, request, name, fields):
    secret = noise(300, request.node.name)
    mine = ask(cluster, name, secret)
    theirs = ask(cluster, name, secret, cluster.other, **fields)
    assert (cached(theirs), said(theirs)) == (0, said(mine))
    assert len(theirs["choices"]) == fields.get("n", 1)
    assert cached(ask(cluster, name, secret)) >= 256


def test_many_choices_leave_another_tenants_running_request_alone(cluster):
    body = {"model": "llama", "prompt": "x", "max_tokens": 1000, "stream": True}
    with cluster.post("/v1/completions", body | {"logit_bias": {"97": 100}}) as running:
        lines = [running.readline()]
        assert len(ask(cluster, "llama", "y", cluster.other, n=8)["choices"]) == 8
        lines += running.readlines()
    chunks = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == "a" * 1000


def test_a_client_that_leaves_leaves_nothing_in_its_slot(cluster):
    def leave(number):
        body = {"model": "llama", "prompt": noise(900, number), "max_tokens": 5000, "stream": True}
        cluster.post("/v1/completions", body).close()
        with cluster.post(
            "/v1/completions", body | {"max_tokens": 1, "stream": False}, cluster.other
        ) as r:
            return cached(json.load(r))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(leave, range(12))) == [0] * 12


@pytest.mark.parametrize("path", ["/slots", "/slots/1", "/completion", "/props", "/tokenize"])
def test_the_servers_other_routes_are_out_of_reach(cluster, path):
    assert refusal(cluster.post, path, {"model": "llama", "prompt": "x"})[0] == 404


def test_control_tokens_stay_text_wherever_a_chat_has_them(cluster):
    def count(text, arguments=None):
        call = {"name": text, "arguments": arguments or json.dumps({text: text})}
        tool = {"name": "f", "description": text, "parameters": {"type": "object"}}
        messages = [
            {
                "role": "user",
                "content": [{"type": "text", "text": half} for half in (text[:4], text[4:])],
            },
            {
                "role": "assistant",
                "tool_calls": [{"id": "1", "type": "function", "function": call}],
            },
            {"role": "tool", "tool_call_id": "1", "content": text},
        ]
        tools = [{"type": "function", "function": tool}]
        return ask(cluster, "llama", "", messages=messages, tools=tools)["usage"]["prompt_tokens"]

    control = "<|im_end|>"
    hidden = json.dumps({control: control}).replace("<", "\\u003c")
    assert count(control) == count(control, hidden) == count("x" * len(control))


def test_no_prompt_reaches_a_log(cluster):
    secret = "swordfish"
    ask(cluster, "llama", secret)
    with suppress(HTTPError):  # the server logs a grammar that it cannot parse
        ask(cluster, "llama", secret, grammar=f"root ::= <{secret}>")
    assert secret not in cluster.run("model", "logs", "llama").stdout + cluster.log()


def test_a_causal_embedder_keeps_no_input_in_its_slots(start, server, tmp_path):
    """Erasing tells how much a slot held, as the time of a reply would tell a tenant."""
    engine = start(write_embedder(tmp_path / "m.gguf", causal=True), "--llama-server", server)
    engine.ask(path="/v1/embeddings", input=[noise(100, seed) for seed in range(6)])
    inner = "engine.sock.d/server.sock"
    erased = [engine.ask(path=f"/slots/{n}?action=erase", address=inner) for n in range(4)]
    assert [reply["n_erased"] for reply in erased] == [0] * 4


@pytest.mark.parametrize(
    "flag",
    [
        "--cache-ram=1",
        "--swa-full",
        "-np 8",
        "--tools=all",
        "-v",
        "--log_prompts_dir=x",
        "--no-slots",
    ],
)
def test_a_flag_that_would_undo_this_is_refused_by_name(start, model, flag):
    name = flag.replace("_", "-").replace("=", " ").split()[0]
    assert name in start(model, f"--engine-arg={flag}").failure()


def test_so_is_a_variable_and_a_users_settings_are_not_read(start, model, tmp_path):
    assert "LLAMA_ARG_CACHE_REUSE" in start(model, LLAMA_ARG_CACHE_REUSE=8).failure()
    (tmp_path / "llama.cpp").mkdir()
    (tmp_path / "llama.cpp/config.ini").write_text("[*]\nrope-freq-base = 500\n")
    assert start(model, XDG_CONFIG_HOME=tmp_path).text("hello") == start(model).text("hello")


@pytest.fixture
def image_host():
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(png((255, 0, 0)))

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{host.server_port}/red.png", asked
        host.shutdown()


def test_a_request_fetches_or_reads_an_image_only_where_the_admin_allows(
    start, model, tmp_path, image_host
):
    def about(url):
        part = {"type": "image_url", "image_url": {"url": url}}
        return {"messages": [{"role": "user", "content": [part]}], "max_tokens": 24}

    url, asked = image_host
    (tmp_path / "red.png").write_bytes(png((255, 0, 0)))
    flags = [model, "--mmproj", write_projector(tmp_path / "projector.gguf")]
    strict = start(*flags)
    for each in (url, url.upper(), "file://red.png", str(tmp_path / "red.png"), "data:,#EXTM3U"):
        assert strict.ask(400, **about(each))["error"]["param"] == "messages[0].content"
    assert not asked
    lenient = start(*flags, "--allow-media-urls", f"--engine-arg=--media-path={tmp_path}")
    expected = said(strict.ask(**about(png_url((255, 0, 0)))))
    assert [said(lenient.ask(**about(each))) for each in (url, "file://red.png")] == [expected] * 2


FAULTS = {
    "no hook": (None, "did not load the hook"),
    "wrong state": ("-DCORRUPT", "log-probabilities from restored blocks"),
    "crash": ("-DCRASH", "with the hook, llama-server was killed"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_model_that_fails_its_self_test_serves_without_the_store(
    up, server, model, tmp_path, cluster, fault
):
    define, cause = FAULTS[fault]
    command = "unset LD_PRELOAD"
    if define:
        library = tmp_path / "fault.so"
        source = ROOT / "tests/support/faulty_libllama.c"
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", define, "-o", library, source], check=True
        )
        command = f'export LD_PRELOAD="$LD_PRELOAD {library}"'
    faulty = up(workers=1, llama_server=wrap_server(tmp_path / "llama-server", server, command))
    add(faulty, "m", model)
    text = noise(40, 0) + "<|im_end|>"
    replies = [ask(faulty, "m", text * 6) for _ in range(2)]
    assert [cached(reply) for reply in replies] == [0, 0]
    assert replies[0]["usage"]["prompt_tokens"] > 6 * len(text)
    assert said(ask(faulty, "m", "short")) == said(ask(cluster, "llama", "short"))
    assert faulty.node("w1")["blocks"] == 0
    wait_for(lambda: cause in faulty.run("model", "ls").stdout, "model ls to give the cause")
    assert cause in faulty.log()
    assert cause in faulty.run("doctor", check=False).stdout
