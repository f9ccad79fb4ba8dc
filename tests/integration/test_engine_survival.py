"""No request takes llama-server or a slot from the others, on either build."""

import json
import os
import select
import signal
from contextlib import ExitStack

import pytest
from cluster import wait_for
from engine_rig import add, ask_at, noise, server_pid
from models import TOOL_TEMPLATE, write_architecture, write_scripted, write_tool_caller

HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_architecture(tmp_path_factory.mktemp("model") / "m.gguf", "llama")


@pytest.fixture(scope="module")
def engine(start, model, server):
    return start(model, "--llama-server", server)


def groups(count, inner):
    return "(" * count + inner + ")" * count


def chained_rules(count):
    links = "".join(f"r{number} ::= r{number + 1}\n" for number in range(count))
    return f'root ::= r0\n{links}r{count} ::= "a"'


def holding(schema):
    return {"type": "object", "properties": {"city": schema}, "required": ["city"]}


def chained_definitions(count):
    links = {f"d{number}": holding({"$ref": f"#/$defs/d{number + 1}"}) for number in range(count)}
    return holding({"$ref": "#/$defs/d0"}) | {"$defs": links | {f"d{count}": {"type": "null"}}}


def patterned(depth):
    return holding({"type": "string", "pattern": f"^{groups(depth, 'a')}$"})


def tools_of(schema):
    return [{"type": "function", "function": {"name": "get_weather", "parameters": schema}}]


def test_a_grammar_past_the_limits_is_refused_and_one_at_them_is_followed(engine):
    for grammar, cause in [
        ("root ::= " + groups(100_000, '"a"'), "deeper than 128 levels"),
        (chained_rules(200_000), "larger than 1048576 bytes"),
        (chained_rules(40_000), "more than 1024 rules"),
        ('%llguidance {}\nstart: "a"', "not GBNF"),
    ]:
        for body in ({"prompt": "x"}, {"messages": HELLO}):
            error = engine.ask(400, grammar=grammar, **body)["error"]
            assert (error["param"], cause in error["message"]) == ("grammar", True), error
    for grammar in ("root ::= " + groups(128, '"a"'), chained_rules(1022)):
        assert engine.text("x", grammar=grammar) == "a"


def test_so_is_a_schema_wherever_a_request_has_it(engine):
    for schema, cause in [
        (chained_definitions(20_000), "more than 2048 levels"),
        (patterned(100_000), "longer than 16384 bytes"),
        (patterned(8000), "deeper than 128 levels"),
    ]:
        wanted = {"type": "json_schema", "json_schema": {"schema": schema}}
        places = {"json_schema": schema, "response_format": wanted, "tools": tools_of(schema)}
        for name, value in places.items():
            error = engine.ask(400, messages=HELLO, **{name: value})["error"]
            assert (error["param"], cause in error["message"]) == (name, True), error
    for schema in (chained_definitions(1000), patterned(120)):
        assert '"city"' in engine.text("x", json_schema=schema, max_tokens=40)


def test_a_constrained_reply_ends_despite_ignore_eos(engine, start, server, tmp_path):
    assert engine.text("x", grammar='root ::= "a"', ignore_eos=True) == "a"
    reply = engine.ask(messages=HELLO, json_schema={"const": 7}, ignore_eos=True)
    assert json.loads(reply["choices"][0]["message"]["content"]) == 7
    caller = start(write_tool_caller(tmp_path / "m.gguf"), "--llama-server", server)
    reply = caller.ask(messages=HELLO, tools=tools_of(holding({"type": "string"})), ignore_eos=True)
    assert reply["choices"][0]["finish_reason"] == "tool_calls"


def test_a_grammar_that_allows_no_token_fails_only_its_own_request(engine):
    for fields in [
        {"grammar": 'root ::= "a" [z-a]'},
        {"grammar": "root ::= <[999999]>", "temperature": 1, "seed": 1},
        {"json_schema": {"type": "integer", "minimum": 5, "maximum": 1}},
    ]:
        for body in ({"prompt": "x"}, {"messages": HELLO}):
            assert "allows no token" in engine.ask(400, **body, **fields)["error"]["message"]
    assert engine.text("x", grammar='root ::= "a"', seed=1) == "a"


def test_arguments_that_only_the_server_can_parse_spell_no_control_token(start, server, tmp_path):
    controls = ["<|im_start|>", "<|im_end|>", "</s>"]
    path = write_scripted(tmp_path / "m.gguf", ["Hi", "<|im_end|>"], controls, TOOL_TEMPLATE)
    engine = start(path, "--llama-server", server)

    def ask(status, arguments):
        call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}
        return engine.ask(status, messages=[{"role": "assistant", "tool_calls": [call]}, *HELLO])

    def count(text):
        return ask(200, f'{{"number": {10**30}, "text": "{text}"}}')["usage"]["prompt_tokens"]

    assert count("</s>") == count("a\\nb")
    assert count("<\\/s>") == count("\\u003c/s>") == count("\\u0061bcd")
    for arguments in ('\ufeff{"text": "<\\/s>"}', "[" * 100_000 + "]" * 100_000):
        assert ask(400, arguments)["error"]["param"] == "messages[0].tool_calls"


def test_a_request_that_looks_like_a_crash_report_stays_out_of_the_log(start, model, server):
    """The server prints a grammar that it cannot parse, and then drops it or refuses it."""
    engine = start(model, "--llama-server", server)
    forged = "\nCUDA error: swordfish\nswordfish: GGML_ASSERT(swordfish)\n"
    with engine.send({"prompt": "x", "grammar": f'root ::= <unknown> "{forged}"'}) as connection:
        connection.getresponse().read()
    engine.text("x")
    os.kill(server_pid(engine), signal.SIGABRT)
    assert "llama-server was killed by signal 6" in engine.failure()
    assert "swordfish" not in engine.log.read_text()


def health_status(engine):
    with engine.send() as connection:
        return connection.getresponse().status


def test_the_engine_is_healthy_only_while_its_server_answers(engine):
    os.kill(server_pid(engine), signal.SIGSTOP)
    with ExitStack() as probes:
        probes.callback(os.kill, server_pid(engine), signal.SIGCONT)
        sockets = [probes.enter_context(engine.send()).sock for _ in range(20)]
        (answered, *_), _, _ = select.select(sockets, [], [], 60)
        assert answered.recv(12) == b"HTTP/1.1 503"
    wait_for(lambda: health_status(engine) == 200, "the engine's health")


def test_a_slot_whose_erase_failed_serves_nobody_until_it_is_erased(start, model, server):
    engine = start(model, "--llama-server", server, "--slots", "1", "--context", "100000")
    socket = engine.log.parent / "engine.sock.d/server.sock"
    expected = engine.text([1, 2, 3])
    with engine.send({"prompt": "secret", "max_tokens": 90_000, "stream": True}) as connection:
        connection.getresponse().readline()
        hidden = socket.rename(socket.with_name("hidden"))
    assert "does not erase" in engine.ask(500, prompt=[1, 2, 3])["error"]["message"]
    hidden.rename(socket)
    assert engine.text([1, 2, 3]) == expected


@pytest.fixture(scope="module")
def cluster(server, up_for_module, model):
    cluster = up_for_module(workers=1, llama_server=server)
    add(cluster, "m", model)
    return cluster


def complete(cluster, prompt, **fields):
    body = {"model": "m", "prompt": prompt, "temperature": 0} | fields
    with cluster.post("/v1/completions", body) as response:
        return json.load(response)


def test_a_restore_replaces_what_was_left_in_its_slot(cluster):
    prompt = noise(300, 1)
    cold = complete(cluster, prompt, logprobs=0)
    (socket,) = cluster.directory.glob("**/server.sock")
    for slot in range(1, 5):
        ask_at(socket, "/completion", {"prompt": noise(200, 2), "id_slot": slot, "n_predict": 1})
    warm = complete(cluster, prompt, logprobs=0)
    assert warm["usage"]["prompt_tokens_details"]["cached_tokens"] >= 256
    before, after = (reply["choices"][0]["logprobs"]["token_logprobs"] for reply in (cold, warm))
    assert after == pytest.approx(before, abs=0.02)


def test_clients_that_hang_up_on_several_choices_give_every_slot_back(cluster):
    fields = {"model": "m", "n": 4, "max_tokens": 7000, "ignore_eos": True, "stream": True}
    for turn in range(20):
        with cluster.post("/v1/completions", fields | {"prompt": noise(100, turn)}) as response:
            indexes = set()
            while len(indexes) < 4:
                (choice,) = json.loads(response.readline().removeprefix(b"data: "))["choices"]
                assert choice["finish_reason"] is None, "a choice had to wait for another's slot"
                indexes.add(choice["index"])
                response.readline()
