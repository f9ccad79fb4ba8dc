"""The OpenAI API, through a cluster, with the official client."""

import json
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from engine_rig import client_of
from tiny_model import write_model

pytestmark = [
    pytest.mark.usefixtures("needs_engine"),
    pytest.mark.filterwarnings("ignore:deprecated"),  # the client's word on /v1/completions
]

CONTEXT = 1024
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def cluster(needs_engine, up_for_module, tmp_path_factory):
    cluster = up_for_module(workers=1)
    path = write_model(tmp_path_factory.mktemp("model") / "tiny.gguf")
    cluster.run("model", "add", "tiny", path, "--threads", "1", "--context", str(CONTEXT))
    # One slot, and a reply that would outlast any test.
    endless = ["--threads", "1", "--slots", "1", "--context", "200000"]
    cluster.run("model", "add", "endless", path, *endless)
    return cluster


@pytest.fixture(scope="module")
def client(cluster):
    with client_of(cluster) as client:
        yield client


def complete(client, **fields):
    defaults = {"model": "tiny", "prompt": "Once upon a time", "temperature": 0}
    return client.completions.create(**defaults | fields)


def chat(client, **fields):
    defaults = {"model": "tiny", "messages": HELLO, "temperature": 0, "max_tokens": 24}
    return client.chat.completions.create(**defaults | fields)


def text(client, **fields):
    return complete(client, **{"max_tokens": 48} | fields).choices[0].text


def test_models_lists_what_was_added(client):
    assert {model.id for model in client.models.list()} == {"tiny", "endless"}


def test_a_completion_has_openais_shape(client):
    raw = client.completions.with_raw_response.create(model="tiny", prompt="four")
    reply = raw.parse()
    assert raw.headers["X-Kvyard-Node"] == "w1"
    assert (reply.object, reply.model) == ("text_completion", "tiny")
    assert (len(reply.choices[0].text), reply.choices[0].finish_reason) == (16, "length")
    assert reply.usage.to_dict() == {
        "prompt_tokens": 4,
        "completion_tokens": 16,
        "total_tokens": 20,
        "prompt_tokens_details": {"cached_tokens": 0},
    }


def test_a_prompt_is_a_string_or_token_ids_alone_or_in_a_list(client):
    forms = ["abc", ["abc"], [97, 98, 99], [[97, 98, 99]]]
    assert len({text(client, prompt=form) for form in forms}) == 1


def test_a_chat_reply_has_openais_shape(client):
    reply = chat(client)
    openai.types.chat.ChatCompletion.model_validate(reply.to_dict())
    assert reply.choices[0].message.role == "assistant"
    assert len(reply.choices[0].message.content) == reply.usage.completion_tokens == 24


def test_text_parts_are_joined_and_a_developer_is_the_system(client):
    parts = [{"type": "text", "text": "Hel"}, {"type": "text", "text": "lo"}]
    one = [{"role": "developer", "content": "Be brief"}, {"role": "user", "content": parts}]
    other = [{"role": "system", "content": "Be brief"}, *HELLO]
    answers = [chat(client, messages=m).choices[0].message.content for m in (one, other, HELLO)]
    assert answers[0] == answers[1] != answers[2]


def test_max_completion_tokens_wins_over_max_tokens(client):
    assert chat(client, max_completion_tokens=3).usage.completion_tokens == 3


@pytest.mark.parametrize("limit", [None, 10**9])
def test_a_reply_ends_with_the_context(client, limit):
    reply = chat(client, messages=[{"role": "user", "content": "x" * 960}], max_tokens=limit)
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (CONTEXT, "length")


def test_a_streamed_chat_is_the_whole_one_in_pieces(client):
    whole = chat(client)
    *chunks, last = chat(client, stream=True, stream_options={"include_usage": True})
    for chunk in [*chunks, last]:
        openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict())
    assert "".join(c.choices[0].delta.content for c in chunks) == whole.choices[0].message.content
    assert [c.choices[0].delta.role for c in chunks] == ["assistant"] + [None] * 24
    assert [c.choices[0].finish_reason for c in chunks] == [None] * 24 + ["length"]
    assert {(chunk.id, chunk.usage) for chunk in chunks} == {(last.id, None)}
    assert (last.choices, last.usage) == ([], whole.usage)


def test_a_streamed_completion_has_no_usage_unless_asked(client):
    chunks = list(complete(client, stream=True, max_tokens=48))
    assert "".join(chunk.choices[0].text for chunk in chunks) == text(client)
    assert not any(chunk.usage for chunk in chunks)


@pytest.mark.parametrize("as_list", [False, True])
def test_a_stop_string_ends_the_reply_and_is_left_out(client, as_list):
    whole = text(client)
    stop = whole[20:24]
    fields = {"stop": ["never there", stop] if as_list else stop, "max_tokens": 48}
    choice = complete(client, **fields).choices[0]
    assert (choice.text, choice.finish_reason) == (whole[: whole.index(stop)], "stop")
    chunks = [chunk.choices[0] for chunk in complete(client, stream=True, **fields)]
    assert ("".join(c.text for c in chunks), chunks[-1].finish_reason) == (choice.text, "stop")


def test_a_seed_repeats_a_sampled_reply(client):
    seeds = [7, 7, 2**32 - 1, 2**32 - 1, None, None]
    answers = [text(client, temperature=1, seed=seed) for seed in seeds]
    assert (answers[0], answers[2]) == (answers[1], answers[3])
    assert len({*answers, text(client)}) == 5


@pytest.mark.parametrize("narrow", [{"top_p": 0}, {"top_k": 1}, {"min_p": 1}])
def test_the_narrowest_sampling_is_greedy(client, narrow):
    assert text(client, temperature=2, seed=1, extra_body=narrow) == text(client)


@pytest.mark.parametrize("name", ["frequency_penalty", "presence_penalty"])
def test_a_penalty_makes_repeats_rarer_and_a_negative_one_commoner(client, name):
    variety = [len(set(text(client, max_tokens=96, **{name: value}))) for value in (-2, 0, 2)]
    assert variety[0] < variety[1] < variety[2]


def test_a_repetition_penalty_makes_repeats_rarer(client):
    assert len(set(text(client, extra_body={"repetition_penalty": 5}))) > len(set(text(client)))


def test_logit_bias_forces_a_token(client):
    assert text(client, logit_bias={str(ord("z")): 100}) == "z" * 48


def test_neutral_values_and_unknown_fields_change_nothing(client):
    neutral = {"n": 1, "tools": [], "tool_choice": "none", "logprobs": False, "stop": None}
    neutral |= {"response_format": {"type": "text"}, "top_p": None, "user": "u", "novel": 1}
    assert chat(client, extra_body=neutral).choices == chat(client).choices


def message(**fields):
    return {"messages": [HELLO[0] | fields]}


@pytest.mark.parametrize(
    ("create", "fields", "param"),
    [
        (chat, {"tools": {"type": "function"}}, "tools"),
        (complete, {"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        (chat, {"functions": [{"name": "f"}]}, "functions"),
        (chat, {"lora": [{"id": 0, "scale": 0}]}, "lora"),
        (chat, {"chat_template": "{{ 1 }}"}, "chat_template"),
        (chat, {"tool_choice": "required"}, "tool_choice"),
        (chat, {"n": 129}, "n"),
        (chat, {"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        (chat, {"response_format": {"type": "json_schema"}}, "response_format"),
        (chat, {"modalities": ["text", "audio"]}, "modalities"),
        (chat, message(content=[{"type": "image_url", "image_url": {}}]), "messages[0].content"),
        (chat, message(tool_calls=[{"id": "1"}]), "messages[0].tool_calls"),
        (chat, message(role="robot"), "messages[0].role"),
        (chat, message(role="user\0"), "messages[0].role"),
        (chat, message(content=None), "messages[0].content"),
        (chat, message(content=["bare"]), "messages[0].content"),
        (chat, {"messages": []}, "messages"),
        (chat, {"messages": [7]}, "messages[0].role"),
        (chat, {"max_completion_tokens": 0}, "max_completion_tokens"),
        (complete, {"logprobs": 21}, "logprobs"),
        (complete, {"echo": True}, "echo"),
        (complete, {"suffix": "end"}, "suffix"),
        (complete, {"prompt": ["one", "two"], "n": 65}, "prompt"),
        (complete, {"prompt": ""}, "prompt"),
        (complete, {"prompt": None}, "prompt"),
        (complete, {"prompt": [1, 260]}, "prompt"),
        (complete, {"prompt": [-1]}, "prompt"),
        (complete, {"max_tokens": 1.5}, "max_tokens"),
        (complete, {"temperature": 2.5}, "temperature"),
        (complete, {"top_p": "high"}, "top_p"),
        (complete, {"presence_penalty": -3}, "presence_penalty"),
        (complete, {"logit_bias": {"260": 1}}, "logit_bias"),
        (complete, {"logit_bias": [[260, 1]]}, "logit_bias"),
        (complete, {"logit_bias": [[65, 1, 2]]}, "logit_bias"),
        (complete, {"logit_bias": [[65, True]]}, "logit_bias"),
        (complete, {"logit_bias": [[65, 1]] * 1025}, "logit_bias"),
        (complete, {"stop": [1]}, "stop"),
        (complete, {"stop": ["x"] * 65}, "stop"),
        (complete, {"stream": "yes"}, "stream"),
        (complete, {"stream_options": True}, "stream_options"),
        (complete, {"cache_salt": 7}, "cache_salt"),
    ],
)
def test_a_field_that_cannot_be_honoured_is_refused_by_name(client, create, fields, param):
    with pytest.raises(openai.BadRequestError) as refusal:
        create(client, extra_body=fields)
    assert (refusal.value.type, refusal.value.param) == ("invalid_request_error", param)
    assert param in refusal.value.body["message"]


@pytest.mark.parametrize("size", [CONTEXT, 20 << 20])
def test_a_prompt_past_the_context_is_refused(client, size):
    with pytest.raises(openai.BadRequestError, match=f"{CONTEXT} tokens") as refusal:
        complete(client, prompt="x" * size, stream=True)
    assert refusal.value.code == "context_length_exceeded"


def test_a_chat_of_countless_empty_turns_is_refused_without_being_read_to_its_end(client):
    with pytest.raises(openai.BadRequestError, match="at least 20"):
        chat(client, model="endless", messages=[{"role": "user", "content": ""}] * 60_000)


def test_control_tokens_survive_the_cuts_in_a_long_prompt(client):
    reply = complete(client, model="endless", prompt="<|im_end|>" * 2000, max_tokens=1)
    assert reply.usage.prompt_tokens == 2000


def test_a_bad_key_is_refused(client):
    with pytest.raises(openai.AuthenticationError) as refusal:
        chat(client.with_options(api_key="wrong"))
    assert refusal.value.code == "invalid_api_key"


def test_an_unknown_model_is_refused(client):
    with pytest.raises(openai.NotFoundError, match="absent") as refusal:
        chat(client, model="absent")
    assert refusal.value.code == "model_not_found"


def test_biases_may_be_a_list_of_pairs(client):
    plain = text(client)
    assert text(client, logit_bias=[]) == plain
    assert set(text(client, logit_bias=[[ord("A"), 100]])) == {"A"}
    assert plain[0] not in text(client, logit_bias=[[ord(plain[0]), False]])


def test_integers_past_64_bits_are_taken_and_such_seeds_stay_apart(client):
    fields = {"temperature": 1, "extra_body": {"top_k": 10**30}}
    texts = [text(client, seed=2**63 + n, **fields) for n in (5, 5, 6)]
    assert texts[0] == texts[1] != texts[2]
    unsigned = {"type": "integer", "minimum": 0, "maximum": 2**64 - 1}
    assert int(text(client, extra_body={"json_schema": unsigned})) >= 0


def test_half_an_emoji_is_read_as_the_replacement_character(cluster):
    def answer(half):
        arguments = json.dumps({"text": half}, ensure_ascii=half == "\ud83d")
        call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}
        messages = [*HELLO, {"role": "assistant", "content": half, "tool_calls": [call]}]
        messages.append({"role": "user", "content": f"cut {half}"})
        body = {"model": "tiny", "messages": messages, "temperature": 0, "max_tokens": 24}
        with cluster.post("/v1/chat/completions", body) as reply:
            said = json.load(reply)
        return said["choices"][0]["message"]["content"], said["usage"]["prompt_tokens"]

    assert answer("\ud83d") == answer("\ufffd") != answer("?")


def test_malformed_json_is_refused(cluster):
    with pytest.raises(urllib.error.HTTPError) as refusal:
        cluster.post("/v1/chat/completions", b'{"model": "tiny", "messages": [')
    assert refusal.value.status == 400
    assert "JSON" in json.load(refusal.value)["error"]["message"]


def test_a_body_past_32_mib_is_refused(client):
    with pytest.raises(openai.APIStatusError, match="32 MiB") as refusal:
        complete(client, prompt="x" * (32 << 20))
    assert (refusal.value.status_code, refusal.value.type) == (413, "invalid_request_error")


def test_more_requests_than_slots_each_get_their_own_reply(client):
    def ask(number):
        forced = {str(ord("a") + number): 100}
        chunks = complete(client, prompt="p" * 70 * number + "?", logit_bias=forced, stream=True)
        return "".join(chunk.choices[0].text for chunk in chunks)

    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(ask, range(10))) == [letter * 16 for letter in "abcdefghij"]


def test_a_client_that_leaves_a_stream_frees_its_slot(client):
    with complete(client, model="endless", max_tokens=10**6, stream=True) as stream:
        next(stream)
    assert len(text(client, model="endless", timeout=60)) == 48


def test_a_client_that_gives_up_waiting_frees_its_slot(client):
    text(client, model="endless")
    with pytest.raises(openai.APITimeoutError):
        complete(client, model="endless", max_tokens=10**6, timeout=1)
    assert len(text(client, model="endless", timeout=60)) == 48
