"""What llama-server brings, through a cluster and with the official client."""

import base64
import json
import math
import struct
import zlib

import openai
import pytest
from engine_rig import add, client_of, noise
from models import (
    IMAGE_TOKENS,
    WEATHER_TOOL,
    png,
    png_url,
    write_architecture,
    write_embedder,
    write_projector,
    write_reranker,
    write_scripted,
    write_tool_caller,
)
from rig import refusal

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

HELLO = [{"role": "user", "content": "Hello"}]
TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
OPENING = "{% if add_generation_prompt %}<|im_start|>assistant\n"
RED, BLUE = (255, 0, 0), (0, 0, 255)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_architecture(tmp_path_factory.mktemp("model") / "m.gguf", "llama")


@pytest.fixture(scope="module")
def cluster(needs_engine, up_for_module, model, tmp_path_factory):
    cluster = up_for_module(workers=1)
    add(cluster, "tiny", model)
    add(cluster, "caller", write_tool_caller(tmp_path_factory.mktemp("caller") / "m.gguf"))
    folder = tmp_path_factory.mktemp("vision")
    write_projector(folder / "eyes.gguf")
    add(cluster, "vision", write_architecture(folder / "m.gguf", "llama"))
    return cluster


@pytest.fixture(scope="module")
def client(cluster):
    with client_of(cluster) as client:
        yield client


def chat(client, **fields):
    defaults = {"model": "tiny", "messages": HELLO, "temperature": 0, "max_tokens": 32}
    return client.chat.completions.create(**defaults | fields)


def said(client, **fields):
    return chat(client, **fields).choices[0].message.content


def continued(client, prompt, model="tiny"):
    reply = client.completions.create(model=model, prompt=prompt, temperature=0, max_tokens=32)
    return reply.choices[0].text


@pytest.mark.parametrize(
    "choice", ["auto", "required", {"type": "function", "function": {"name": "get_weather"}}]
)
def test_a_tool_call_comes_whole_or_streamed(client, choice):
    fields = {"model": "caller", "messages": HELLO, "tools": [WEATHER_TOOL], "tool_choice": choice}
    whole = chat(client, **fields)
    openai.types.chat.ChatCompletion.model_validate(whole.to_dict())
    with client.chat.completions.stream(**fields, temperature=0) as stream:
        streamed = stream.get_final_completion()
    for reply in (whole, streamed):
        (call,) = reply.choices[0].message.tool_calls
        assert (call.type, call.function.name) == ("function", "get_weather")
        assert json.loads(call.function.arguments) == {"city": "Oslo"}
        assert call.id
        assert reply.choices[0].finish_reason == "tool_calls"
    result = {"role": "tool", "tool_call_id": call.id, "content": "Rain"}
    later = chat(client, **fields | {"messages": [*HELLO, whole.choices[0].message, result]})
    assert later.usage.prompt_tokens > whole.usage.prompt_tokens + len('{"city": "Oslo"}Rain')
    assert later.usage.prompt_tokens_details.cached_tokens >= whole.usage.prompt_tokens // 64 * 64


def test_a_reply_follows_a_json_schema_or_a_grammar(client):
    schema = {
        "type": "object",
        "properties": {"colour": {"enum": ["red", "green"]}, "ripe": {"type": "boolean"}},
        "required": ["colour", "ripe"],
        "additionalProperties": False,
    }
    wanted = {"type": "json_schema", "json_schema": {"name": "fruit", "schema": schema}}
    text = client.completions.create(
        model="tiny", prompt="x", max_tokens=300, extra_body={"response_format": wanted}
    )
    for reply in (said(client, response_format=wanted, max_tokens=300), text.choices[0].text):
        assert json.loads(reply) in [
            {"colour": colour, "ripe": ripe}
            for colour in ("red", "green")
            for ripe in (True, False)
        ]
    assert said(client, response_format={"type": "json_object"}).lstrip().startswith("{")
    assert said(client, extra_body={"grammar": 'root ::= "yes" | "no"'}) in ("yes", "no")


def test_deep_nesting_is_refused(client):
    deep = {}
    for _ in range(130):
        deep = {"items": deep}
    with pytest.raises(openai.BadRequestError, match="deeper than 128"):
        chat(client, extra_body={"json_schema": deep})


def test_logprobs_come_for_each_token_in_each_apis_shape(client):
    choice = chat(client, logprobs=True, top_logprobs=3).choices[0]
    items = choice.logprobs.content
    assert "".join(item.token for item in items) == choice.message.content
    assert all(len(item.top_logprobs) == 3 for item in items)
    assert all(item.logprob == item.top_logprobs[0].logprob < 0 for item in items)
    chunks = chat(client, logprobs=True, stream=True)
    streamed = [item for chunk in chunks for item in chunk.choices[0].logprobs.content]
    assert [(item.logprob, item.top_logprobs) for item in streamed] == [
        (pytest.approx(item.logprob), []) for item in items
    ]
    plain = client.completions.create(model="tiny", prompt="x", temperature=0, logprobs=2)
    lists = plain.choices[0].logprobs
    assert ("".join(lists.tokens), lists.text_offset) == (plain.choices[0].text, list(range(16)))
    assert [max(top.values()) for top in lists.top_logprobs] == lists.token_logprobs


def test_n_choices_differ_and_their_prompt_counts_once(client):
    fields = {"messages": [{"role": "user", "content": noise(400, 1)}], "n": 6, "temperature": 1}
    reply = chat(client, **fields)
    assert [choice.index for choice in reply.choices] == list(range(6))
    assert len({choice.message.content for choice in reply.choices}) == 6
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (419, 6 * 32)
    lengths = [0] * 6
    for chunk in chat(client, **fields, stream=True):
        lengths[chunk.choices[0].index] += len(chunk.choices[0].delta.content)
    assert lengths == [32] * 6


def test_several_prompts_get_a_choice_each(client):
    reply = client.completions.create(
        model="tiny", prompt=["one", "three"], n=2, temperature=0, max_tokens=32
    )
    expected = [continued(client, prompt)[:4] for prompt in ("one", "one", "three", "three")]
    assert [choice.text[:4] for choice in reply.choices] == expected
    assert reply.usage.prompt_tokens == 8


def test_the_prompt_is_the_templates_also_from_a_file_as_windows_saves_it(
    cluster, client, model, tmp_path
):
    template = "<|im_start|>system\nBrief{{ mood }}<|im_end|>\n" + TURNS + OPENING + "{% endif %}"
    file = tmp_path / "my template.jinja"
    file.write_bytes(template.replace("\n", "\r\n").encode("utf-8-sig"))
    add(cluster, "filed", model, "--chat-template-file", file)
    spelled = "<|im_start|>system\nBrief!<|im_end|>\n<|im_start|>user\nHello<|im_end|>\n"
    reply = said(client, model="filed", extra_body={"chat_template_kwargs": {"mood": "!"}})
    assert reply == continued(client, spelled + "<|im_start|>assistant\n")


def test_a_templates_objection_is_the_clients_error(cluster, client, model):
    template = "{% if messages[0].content == 'no' %}{{ raise_exception('Say yes') }}{% endif %}"
    add(cluster, "strict", model, "--chat-template", template + TURNS)
    with pytest.raises(openai.BadRequestError, match="Say yes") as objection:
        chat(client, model="strict", messages=[{"role": "user", "content": "no"}])
    assert objection.value.param == "messages"


def test_a_final_assistant_message_is_continued_only_when_asked(client):
    messages = [*HELLO, {"role": "assistant", "content": "Wel"}]
    start = "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\nWel"
    going_on = said(client, messages=messages, extra_body={"continue_final_message": True})
    assert going_on.removeprefix("Wel") == continued(client, start)
    ended = continued(client, start + "<|im_end|>\n<|im_start|>assistant\n")
    assert said(client, messages=messages) == ended


THINKERS = {
    "opened by the template": {
        "script": ["Musing.", "</think>", "Answer.", "<|im_end|>"],
        "user_defined": ["<think>", "</think>"],
        "controls": ["<|im_start|>", "<|im_end|>"],
        "template": TURNS.replace("m.content", "m.content.split('</think>')[-1]")
        + OPENING
        + "<think>\n{% endif %}",
    },
    "tags that the template lacks": {
        "script": ["<think>", "Musing.", "</think>", "\n\n", "Answer.", "<|im_end|>"],
        "user_defined": ["<think>", "</think>"],
        "controls": ["<|im_start|>", "<|im_end|>"],
        "template": TURNS + OPENING + "{% endif %}",
    },
    "control tokens that the template lacks": {
        "script": ["[THINK]", "Musing.", "[/THINK]", "Answer.", "</s>"],
        "controls": ["[INST]", "[/INST]", "[THINK]", "[/THINK]", "</s>"],
        "template": "{% for m in messages %}[INST]{{ m.content }}[/INST]{% endfor %}",
    },
    "channels that the server cannot parse": {
        "script": ["<|channel|>", "analysis", "<|message|>", "Musing.", "<|end|>", "<|start|>"]
        + ["assistant<|channel|>final<|message|>", "Answer.", "<|return|>"],
        "controls": [
            f"<|{name}|>" for name in ("start", "channel", "message", "end", "return", "call")
        ],
        "template": "{% for m in messages %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>"
        "{% endfor %}<|start|>assistant{# <|channel|> #}",
    },
}


@pytest.mark.parametrize("kind", THINKERS)
def test_reasoning_comes_apart_from_the_answer(cluster, client, tmp_path, kind):
    name = kind.replace(" ", "-")
    add(cluster, name, write_scripted(tmp_path / "m.gguf", **THINKERS[kind]))
    message = chat(client, model=name).choices[0].message
    assert (message.reasoning_content.strip(), message.content) == ("Musing.", "Answer.")
    deltas = [chunk.choices[0].delta.to_dict() for chunk in chat(client, model=name, stream=True)]
    assert "".join(delta["content"] for delta in deltas) == "Answer."
    assert "".join(delta.get("reasoning_content", "") for delta in deltas).strip() == "Musing."


def test_sampling_gives_a_model_other_defaults(cluster, client, model, tmp_path):
    def unset(name):
        return client.completions.create(model=name, prompt="x").choices[0].text

    greedy = continued(client, "x")
    narrow = write_architecture(tmp_path / "m.gguf", "llama", **{"general.sampling.top_k": 1})
    add(cluster, "given", model, "--sampling", '{"temperature": 0, "max_tokens": 20}')
    add(cluster, "own", narrow, "--sampling", "model")
    add(cluster, "usual", narrow)
    add(cluster, "flagged", model, "--engine-arg=--top-k=1")
    assert (unset("given"), unset("flagged")) == (greedy[:20], greedy[:16])
    assert unset("own") == greedy[:16] != unset("usual")
    assert continued(client, "x", "given") == greedy


def about(*parts):
    content = [
        {"type": "image_url", "image_url": {"url": part}}
        if part.startswith("data:")
        else {"type": "text", "text": part}
        for part in parts
    ]
    return {"model": "vision", "messages": [{"role": "user", "content": content}]}


def test_an_image_changes_the_answer_and_ends_the_reuse(client):
    before, after = noise(200, 1), noise(200, 2)
    red, blue, again = (chat(client, **about(before, png_url(c), after)) for c in (RED, BLUE, RED))
    assert red.choices == again.choices != blue.choices
    assert red.usage.prompt_tokens >= 400 + IMAGE_TOKENS
    cached = [reply.usage.prompt_tokens_details.cached_tokens for reply in (red, blue, again)]
    assert cached[0] == 0
    assert 192 <= cached[1] == cached[2] <= len("_user\n") + 201


def test_images_have_limits(client):
    header = b"IHDR" + struct.pack(">IIBBBBB", 9000, 9000, 8, 2, 0, 0, 0)
    huge = png(RED)[:12] + header + struct.pack(">I", zlib.crc32(header))
    for parts, words in [
        (["data:image/png;base64," + base64.b64encode(huge).decode()], "81000000 pixels"),
        ([png_url(RED)] * 65, "more than 64 images"),
        (["data:image/png;base64,!"], "PNG, JPEG, GIF or BMP"),
        (["x" * 8000] + [png_url(RED)] * 20, "context"),
    ]:
        with pytest.raises(openai.BadRequestError, match=words):
            chat(client, **about(*parts))
    with pytest.raises(openai.BadRequestError, match="--mmproj"):
        chat(client, **about(png_url(RED)) | {"model": "tiny"})


@pytest.mark.parametrize("causal", [False, True])
def test_an_embedding_model_embeds_and_does_not_chat(cluster, client, tmp_path, causal):
    name = f"embedder-{causal}".lower()
    add(cluster, name, write_embedder(tmp_path / "m.gguf", causal))
    reply = client.embeddings.create(model=name, input=["a cat", "a dog", "x" * 500])
    cat, dog, _ = (item.embedding for item in reply.data)
    assert (reply.model, len(cat)) == (name, 128)
    assert math.hypot(*cat) == pytest.approx(1)
    alone = client.embeddings.create(model=name, input="a cat", encoding_format="float")
    assert cat == pytest.approx(alone.data[0].embedding, abs=0.01) != dog
    with pytest.raises(openai.BadRequestError, match="512 tokens") as too_long:
        client.embeddings.create(model=name, input="x" * 600)
    assert too_long.value.code == "context_length_exceeded"
    with pytest.raises(openai.NotFoundError, match="use /v1/embeddings"):
        chat(client, model=name)
    with pytest.raises(openai.NotFoundError, match="use /v1/chat/completions"):
        client.embeddings.create(model="tiny", input="a cat")


def test_a_reranker_orders_documents(cluster, tmp_path):
    add(cluster, "ranker", write_reranker(tmp_path / "m.gguf", pooling=None))
    body = {"model": "ranker", "query": "pets", "documents": ["a cat", {"text": "a car"}, "a dog"]}
    with cluster.post("/v1/rerank", body | {"top_n": 2}) as response:
        results = json.load(response)["results"]
    assert len({result["index"] for result in results}) == 2
    assert results[0]["relevance_score"] > results[1]["relevance_score"]
    assert refusal(cluster.post, "/v1/rerank", body | {"documents": []})[1]["param"] == "documents"
