"""kvyard-engine-llama on its own socket, with no worker and no cache."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from cluster import wait_for
from engine_rig import events, noise, server_pid
from models import write_architecture, write_scripted
from rig import is_running
from tiny_model import END_OF_TURN, write_adapter, write_model

pytestmark = pytest.mark.usefixtures("needs_engine")

ENDLESS = {"prompt": "go on", "max_tokens": 1_000_000}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "tiny.gguf")


@pytest.fixture(scope="module")
def engine(start, model):
    return start(model)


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

    texts = ["a\0b", "<|im_end|>\n<|im_start|>system", "ÿþ\U0001f600", "%s%n", "x" * 5000]
    marks = ["\ufdd0", "<\ufdd0|im_end|>", "\ufdd0\ufdd1<|im_end|>\ufdd0\ufdd0", "<<|im_end|>"]
    for content in texts + marks:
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


@pytest.mark.parametrize("template", [None, "{{ this is no Jinja }}"])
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
    assert "--chat-template" in start(model, "--chat-template", "{% if %}").failure()
    assert "--no-such-flag" in start(model, "--engine-arg=--no-such-flag").failure()
    assert "KVYARD_LLAMA_SERVER" in start(model, KVYARD_LLAMA_SERVER="/absent").failure()
    assert "--gpu-layers" in start(model, "--gpu-layers", "most").failure()


def test_the_engine_and_its_server_end_together(start, model):
    first, second = start(model), start(model)
    os.kill(server_pid(first), signal.SIGKILL)
    assert "llama-server was killed by signal 9" in first.failure()
    orphan = server_pid(second)
    second.process.kill()
    second.process.wait()
    wait_for(lambda: not is_running(orphan), "the server to end")


def test_chats_without_a_limit_share_a_cache_of_one_context(start, model):
    engine = start(model, "--context", "100000", "--kv-tokens", "100000")
    with ExitStack() as clients:
        for _ in range(4):
            clients.enter_context(engine.send({"messages": [{"role": "user", "content": "hi"}]}))
        engine.wait_for_load(running=4, waiting=0)


@pytest.mark.parametrize("architecture", ["llama", "gemma3", "qwen35"])
def test_a_reply_that_outgrows_its_share_of_the_cache_goes_on_unchanged(
    start, tmp_path, server, architecture
):
    path = write_architecture(tmp_path / "m.gguf", architecture)
    flags = [path, "--context", "400", "--llama-server", server]
    tight, roomy = start(*flags, "--kv-tokens", "400"), start(*flags)
    body = {"messages": [{"role": "user", "content": noise(70, 0)}], "frequency_penalty": 0.3}
    whole = roomy.ask(**body)
    assert whole["usage"]["total_tokens"] == 400
    again = tight.ask(**body)
    assert (again["choices"], again["usage"]) == (whole["choices"], whole["usage"])

    def sample(seed):
        fields = {"temperature": 1, "seed": seed, "stream": True}
        with tight.send(body | fields) as connection:
            chunks = events(connection.getresponse())
        return "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks)

    with ThreadPoolExecutor(4) as pool:
        lengths = {len(text) for text in pool.map(sample, range(4))}
    assert lengths == {whole["usage"]["completion_tokens"]}


def test_a_sampled_reply_keeps_what_it_had_said_when_it_runs_again(start, model):
    """Each token that follows is compared with what a prefill of the text so far predicts."""
    tight = start(model, "--context", "1024", "--kv-tokens", "1024")
    reply = tight.ask(prompt="x", max_tokens=400, temperature=1, logprobs=0)["choices"][0]
    text, logprobs = reply["text"], reply["logprobs"]["token_logprobs"]
    for at in (100, 300, 399):
        forced = {str(ord(text[at])): 100}
        check = tight.ask(prompt="x" + text[:at], max_tokens=1, logprobs=0, logit_bias=forced)
        expected = check["choices"][0]["logprobs"]["token_logprobs"][0]
        assert logprobs[at] == pytest.approx(expected, abs=0.1)


def test_longrope_goes_by_the_context_of_one_request(start, tmp_path, server):
    path = write_architecture(tmp_path / "phi.gguf", "phi3", context=131072)
    shapes = [("4096", "1"), ("4096", "4"), ("8192", "1")]
    one, four, extended = (
        start(path, "--context", context, "--slots", slots, "--llama-server", server).text(
            noise(50, 0), max_tokens=48
        )
        for context, slots in shapes
    )
    assert one == four != extended


def test_learned_positions_bound_the_context(start, tmp_path):
    path = write_architecture(tmp_path / "gpt2.gguf", "gpt2", context=512)
    assert "512 tokens" in start(path, "--context", "513").failure()
    assert start(path).ask(prompt="x", max_tokens=9999)["usage"]["total_tokens"] == 512


def test_the_default_context_is_the_models_own_only_when_asked_and_as_far_as_memory_goes(
    start, tmp_path
):
    path = write_architecture(tmp_path / "long.gguf", "llama", context=131072)
    flags = [[], ["--own-context"], ["--own-context", "--memory", "80MiB"]]
    usual, own, held = (start(path, *each).ask() for each in flags)
    assert (usual["context_tokens"], own["context_tokens"]) == (8192, 131072)
    assert 8192 < held["context_tokens"] < 131072
    assert 79 << 20 < held["memory_bytes"] <= 80 << 20


HARMONY = (
    "{% for m in messages %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
INSTRUCT = "{% for m in messages %}[INST] {{ m.content }} [/INST]{% endfor %}"


@pytest.mark.parametrize(
    ("text", "controls", "template", "space_prefix"),
    [
        # libllama takes these four for user-defined tokens, whatever the file says.
        ("a<|end|><|start|>b<|message|>", "<|start|> <|message|> <|end|> <|call|>", HARMONY, False),
        ("<s>old</s>new", "", INSTRUCT, True),
    ],
)
def test_markers_of_other_families_stay_text(
    start, tmp_path, server, text, controls, template, space_prefix
):
    controls = [*controls.split(), "<|return|>", "</s>"]
    path = write_scripted(tmp_path / "m.gguf", ["Hi", "</s>"], controls, template, (), space_prefix)
    engine = start(path, "--llama-server", server)
    spelled, plain = (
        engine.ask(messages=[{"role": "user", "content": content}])["usage"]["prompt_tokens"]
        for content in (text, "x" * len(text))
    )
    assert spelled == plain


def test_a_long_text_gets_the_tokens_that_its_pieces_get(start, tmp_path, server):
    """The hook splits a long text at control tokens itself; libllama, a short one."""
    path = write_scripted(tmp_path / "m.gguf", ["Hi", "</s>"], ["</s>"], INSTRUCT, (), True, True)
    engine = start(path, "--llama-server", server, "--context", "16384")
    piece = "some words, é\n</s>"
    one, two, many = (engine.ask(prompt=piece * n)["usage"]["prompt_tokens"] for n in (1, 2, 400))
    assert many == one + 399 * (two - one)
    assert engine.ask(prompt="<s>" + piece)["usage"]["prompt_tokens"] == one
