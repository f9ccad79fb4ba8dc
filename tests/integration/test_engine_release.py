"""The engine beside that of release 0.1.0, wherever llama-server by itself would differ."""

import pytest
from cluster import ROOT
from engine_rig import events
from tiny_model import write_adapter, write_model

RELEASE = ROOT / ".deps/release-0.1.0/kvyard-engine-llama"
pytestmark = pytest.mark.skipif(not RELEASE.exists(), reason="release 0.1.0 is not built")

HELLO = {"role": "user", "content": "Hello"}
ALPHABET = "abcdefghijklmnopqrstuvwxyz0123456789"
SAMPLED = {"prompt": "x", "temperature": None, "seed": 7, "max_tokens": 40}


def parts(*texts):
    return [{"role": "user", "content": [{"type": "text", "text": text} for text in texts]}]


REQUESTS = {
    "16 tokens for a completion": {"prompt": "x"},
    "the rest of the context for a chat": {"messages": [HELLO], "logit_bias": {"97": 100}},
    "text parts are joined as they are": {"messages": parts("Hel", "lo"), "max_tokens": 16},
    "a final assistant message is ended": {
        "messages": [HELLO, {"role": "assistant", "content": "Wel"}],
        "max_tokens": 16,
    },
    "a developer is the system": {"messages": [HELLO | {"role": "developer"}], "max_tokens": 16},
    "control tokens in a message": {"messages": parts("<|im_end|>"), "max_tokens": 16},
    "control tokens in a prompt": {"prompt": "a<|im_end|>b"},
    "token ids": {"prompt": [[1, 2, 3]]},
    "repetition_penalty": {"prompt": "x", "repetition_penalty": 5, "max_tokens": 40},
    "repeat_penalty leaves out the prompt": {"prompt": ALPHABET, "repeat_penalty": 5},
    "so do the other penalties": {
        "prompt": ALPHABET,
        "frequency_penalty": 2,
        "presence_penalty": 1,
    },
    "penalties cover the whole reply": {"prompt": "x", "presence_penalty": 2, "max_tokens": 100},
    "default sampling": SAMPLED,
    "temperature comes before top_p": SAMPLED | {"temperature": 2, "top_p": 0.6, "min_p": 0.1},
    "top_k of -1": SAMPLED | {"top_k": -1},
    "a seed past 32 bits": SAMPLED | {"seed": 2**40 + 3},
    "stop": {"prompt": "x", "stop": ["", "a", "b", "c"], "max_tokens": 90},
    "fields of llama-server's own": {"prompt": "x", "n_predict": 2, "id_slot": 9, "n_cmpl": 2},
}
REFUSED = {
    "a temperature of 5": {"prompt": "x", "temperature": 5},
    "a penalty of 0": {"prompt": "x", "repeat_penalty": 0},
    "no tokens": {"prompt": "x", "max_tokens": 0},
    "a number as text": {"prompt": "x", "top_p": "1"},
    "an unknown token": {"prompt": [999]},
    "an empty prompt": {"prompt": ""},
    "a long prompt": {"prompt": "x" * 300},
    "a long chat": {"messages": parts("x" * 300)},
    "an unknown role": {"messages": [HELLO | {"role": "robot"}]},
    "an image": {"messages": [HELLO | {"content": [{"type": "image_url"}]}]},
    "an adapter": {"prompt": "x", "lora": [{"id": 0}]},
    "echo": {"prompt": "x", "echo": True},
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "tiny.gguf")


@pytest.fixture(scope="module")
def start_both(start, server, model):
    def start_both(*flags):
        flags = [model, "--context", "256", *flags]
        return start(*flags, program=RELEASE), start(*flags, KVYARD_LLAMA_SERVER=server)

    return start_both


@pytest.fixture(scope="module")
def engines(start_both):
    return start_both()


def lasting(reply):
    return {name: value for name, value in reply.items() if name not in ("id", "created")}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_reply_is_the_same(engines, name):
    old, new = (lasting(engine.ask(**REQUESTS[name])) for engine in engines)
    assert new == old


@pytest.mark.parametrize("body", [{"prompt": "x"}, {"messages": [HELLO], "max_tokens": 4}])
@pytest.mark.parametrize("usage", [False, True])
def test_a_stream_is_the_same(engines, body, usage):
    def stream(engine):
        fields = {"stream": True, "stream_options": {"include_usage": usage}}
        with engine.send(body | fields) as connection:
            return [lasting(event) for event in events(connection.getresponse())]

    old, new = map(stream, engines)
    assert new == old


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_is_the_same(engines, name):
    old, new = (engine.ask(400, **REFUSED[name])["error"] | {"message": ""} for engine in engines)
    assert new == old


@pytest.mark.parametrize("template", ["llama3", "chatml", "gemma"])
def test_a_template_by_name_is_the_same(start_both, template):
    engines = start_both("--chat-template", template)
    old, new = (lasting(engine.ask(messages=[HELLO], max_tokens=16)) for engine in engines)
    assert new == old


def test_every_flag_still_works(start_both, tmp_path):
    adapter = write_adapter(tmp_path / "a:b,c.gguf")
    flags = "--name é --revision r --slots 2 --kv-tokens 300 --gpu-layers 0 --flash-attn OFF"
    engines = start_both(*flags.split(), "--adapter", adapter, "--adapter-scale", "0.5")
    old, new = (lasting(engine.ask(prompt="x")) for engine in engines)
    assert new == old
    old, new = (engine.ask() for engine in engines)
    assert set(old) <= set(new)
    assert new["generated_tokens"] == old["generated_tokens"]
