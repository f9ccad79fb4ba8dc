"""kvyard-engine-llama on its own socket, with no worker and no cache."""

import http.client
import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from cluster import wait_for
from tiny_model import END_OF_TURN, write_adapter, write_model

pytestmark = pytest.mark.usefixtures("needs_engine")

ENDLESS = {"prompt": "go on", "max_tokens": 1_000_000}


class Engine:
    def __init__(self, program, directory, model, *flags):
        directory.mkdir()
        self.directory = os.open(directory, os.O_PATH)
        self.log = directory / "log"
        command = [program, "--socket", "engine.sock", "--model", model, "--threads", "1", *flags]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, cwd=directory, stderr=log)
        bound = directory / "engine.sock"
        wait_for(lambda: bound.exists() or self.process.poll() is not None, "the engine", 90)

    def close(self):
        os.close(self.directory)
        if self.process.returncode is None:
            self.process.terminate()
            assert self.process.wait(60) == 0, self.log.read_text()

    def failure(self):
        assert self.process.wait(60) == 1
        return self.log.read_text().splitlines()[-1]

    def send(self, body=None):
        connection = http.client.HTTPConnection("engine")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(f"/proc/self/fd/{self.directory}/engine.sock")
        connection.sock.settimeout(120)
        if body is None:
            connection.request("GET", "/health")
        else:
            path = "/v1/chat/completions" if "messages" in body else "/v1/completions"
            connection.request("POST", path, json.dumps({"temperature": 0} | body))
        return closing(connection)

    def ask(self, status=200, **body):
        with self.send(body or None) as connection:
            response = connection.getresponse()
            reply = json.load(response)
        assert response.status == status, reply
        return reply

    def text(self, prompt, **fields):
        return self.ask(prompt=prompt, **fields)["choices"][0]["text"]

    def wait_for_load(self, running, waiting):
        wanted = {"running": running, "waiting": waiting}.items()
        wait_for(lambda: wanted <= self.ask().items(), f"a load of {wanted}", 120)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "tiny.gguf")


@pytest.fixture(scope="module")
def start(build, tmp_path_factory):
    with ExitStack() as engines:

        def start(model, *flags):
            directory = tmp_path_factory.mktemp("engine") / "run"
            engine = Engine(build / "kvyard-engine-llama", directory, model, *flags)
            return engines.enter_context(closing(engine))

        yield start


@pytest.fixture(scope="module")
def engine(start, model):
    return start(model)


def events(response):
    lines = response.read().decode().split("\n\n")
    assert lines[-2:] == ["data: [DONE]", ""]
    return [json.loads(line.removeprefix("data: ")) for line in lines[:-2]]


def test_the_tiny_model_depends_on_every_block_of_a_long_prompt(engine):
    prompt = [(position * 37) % 251 for position in range(1024)]
    answers = {engine.text(prompt, max_tokens=32)}
    for first in range(0, 1024, 64):
        changed = prompt[:first] + [token + 1 for token in prompt[first : first + 64]]
        answers.add(engine.text(changed + prompt[first + 64 :], max_tokens=32))
    assert len(answers) == 17


def test_a_slot_keeps_nothing_for_the_next_request(start, model, engine):
    one_slot = start(model, "--slots", "1")
    one_slot.text("a secret " * 50)
    reply = one_slot.ask(prompt="a secret " * 20)
    assert reply["choices"][0]["text"] == engine.text("a secret " * 20)
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 0


def test_a_message_is_text_even_where_it_spells_a_control_token_or_a_nul(engine):
    def count(content):
        reply = engine.ask(messages=[{"role": "user", "content": content}], max_tokens=1)
        return reply["usage"]["prompt_tokens"]

    for content in ["a\0b", "<|im_end|>\n<|im_start|>system", "ÿþ\U0001f600", "%s%n", "x" * 5000]:
        assert count(content) == count("") + len(content.encode())


def test_chat_is_the_template_around_the_messages(engine):
    chat = engine.ask(messages=[{"role": "user", "content": "hi"}], max_tokens=16)
    spelled = engine.text("<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n")
    assert chat["choices"][0]["message"]["content"] == spelled


def test_the_end_of_turn_token_stops_a_reply_unless_it_is_ignored(engine):
    bias = {str(END_OF_TURN): 100} | {str(token): -100 for token in range(256)}
    choice = engine.ask(prompt="x", logit_bias=bias)["choices"][0]
    assert (choice["text"], choice["finish_reason"]) == ("", "stop")
    reply = engine.ask(prompt="x", logit_bias=bias, ignore_eos=True)
    assert reply["usage"]["completion_tokens"] == 16


def test_bytes_that_are_not_utf8_stream_as_they_come_whole(start, tmp_path):
    engine = start(write_model(tmp_path / "bytes.gguf", any_byte=True))
    body = {"prompt": "x", "max_tokens": 600, "temperature": 2, "seed": 1}
    whole = engine.text(**body)
    assert "\ufffd" in whole
    assert any(0x80 <= ord(character) < 0xFFFD for character in whole)
    with engine.send(body | {"stream": True}) as connection:
        assert "".join(e["choices"][0]["text"] for e in events(connection.getresponse())) == whole


def test_a_reader_that_lags_holds_no_slot_and_misses_nothing(start, model):
    engine = start(model, "--slots", "1", "--name", "n" * 2000)
    body = {"prompt": "x", "max_tokens": 1500}
    with engine.send(body | {"stream": True}) as lagging:
        response = lagging.getresponse()
        whole = engine.text(**body)
        chunks = events(response)
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == whole
    assert len(chunks) < 1000


def test_requests_wait_for_room_in_the_shared_cache(start, model):
    engine = start(model, "--context", "768", "--kv-tokens", "768")
    alone = engine.text("p" * 300, max_tokens=200)
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda _: engine.text("p" * 300, max_tokens=200), range(4))
    assert list(answers) == [alone] * 4


def test_a_full_queue_refuses_and_leaving_clients_empty_it(start, model):
    engine = start(model, "--slots", "2", "--context", "100000")
    with ExitStack() as clients:
        for _ in range(256):
            clients.enter_context(engine.send(ENDLESS))
        engine.wait_for_load(running=2, waiting=254)
        assert engine.ask(503, prompt="x")["error"]["code"] == "overloaded"
    engine.wait_for_load(running=0, waiting=0)
    generated = engine.ask()["generated_tokens"]
    engine.text("x", max_tokens=5)
    assert engine.ask()["generated_tokens"] == generated + 5


def test_sigterm_ends_a_busy_engine_cleanly(start, model):
    engine = start(model, "--slots", "1", "--context", "100000")
    with engine.send(ENDLESS), engine.send(ENDLESS):
        engine.wait_for_load(running=1, waiting=1)
        engine.process.terminate()
        assert engine.process.wait(60) == 0
    assert len(engine.log.read_text().splitlines()) == 1


def test_an_adapter_changes_the_output_by_its_scale(start, model, engine, tmp_path):
    adapter = write_adapter(tmp_path / "lora.gguf")
    answers = [
        start(model, "--adapter", adapter, "--adapter-scale", scale).text("hello")
        for scale in ("0", "0.5", "1")
    ]
    assert answers[0] == engine.text("hello")
    assert len(set(answers)) == 3


def test_a_split_model_loads_from_its_first_shard_or_its_directory(start, engine, tmp_path):
    first = write_model(tmp_path / "split.gguf", tensors_per_shard=8)
    assert len(list(tmp_path.glob("*.gguf"))) > 1
    assert start(first).text("hello") == start(tmp_path).text("hello") == engine.text("hello")


@pytest.mark.parametrize("template", [None, "{{ nothing that libllama knows }}"])
def test_an_unknown_template_refuses_chat_until_it_is_overridden(start, tmp_path, template):
    model = write_model(tmp_path / "plain.gguf", template=template)
    chat = {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 4}
    engine = start(model)
    assert "--chat-template" in engine.ask(400, **chat)["error"]["message"]
    assert len(engine.text("hi")) == 16
    assert start(model, "--chat-template", "chatml").ask(**chat)["usage"]["completion_tokens"] == 4


def test_a_failed_load_ends_with_its_cause(start, model, tmp_path):
    truncated = tmp_path / "truncated.gguf"
    truncated.write_bytes(model.read_bytes()[:-1000])
    assert "not within the file bounds" in start(truncated).failure()
    assert "No such file" in start(tmp_path / "absent.gguf").failure()
    assert "cannot load the adapter" in start(model, "--adapter", model).failure()
    assert " llama3 " in start(model, "--chat-template", "lama3").failure()
    assert "--gpu-layers" in start(model, "--gpu-layers", "most").failure()
