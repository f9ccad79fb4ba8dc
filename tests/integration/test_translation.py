"""The Responses and Messages APIs in front of an engine that only knows chat completions."""

import json
import os
import signal

import anthropic
import openai
import pytest
from engine_rig import anthropic_client_of, client_of
from rig import COMMAND, refusal

HI = [{"role": "user", "content": "Hi"}]
USAGE = {"prompt_tokens": 10, "completion_tokens": 4, "prompt_tokens_details": {"cached_tokens": 6}}


def events(*deltas, finish="tool_calls", ending="\n\n"):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    if finish:
        chunks += [{"choices": [{"delta": {}, "finish_reason": finish}]}, {"usage": USAGE}]
    return "".join(f"data: {json.dumps(chunk)}{ending}" for chunk in chunks)


def call(index, arguments, name=None):
    head = {"id": f"c{index}"} if name else {}
    function = {"name": name, "arguments": arguments}
    return {"tool_calls": [{"index": index, "function": function} | head]}


# Reasoning under vLLM's name for it, and two calls whose arguments arrive in turns.
MIXED = (
    {"reasoning": "Hm"},
    {"reasoning": "m"},
    {"content": "Så "},
    {"content": "🙂"},
    call(0, '{"a"', "f"),
    call(1, '{"b": ', "g"),
    call(0, ": 1}"),
    call(1, "2}"),
)


@pytest.fixture
def site(rig):
    cluster = rig.start()
    rig.add("m", "--exec", COMMAND, "--honours-cache-salt")
    rig.openai = client_of(cluster, _strict_response_validation=True)
    rig.anthropic = anthropic_client_of(cluster)
    with rig.openai, rig.anthropic:
        yield rig


def script(site, reply):
    (site.gates / "reply").write_text(reply)


def last_request(site):
    return json.loads((site.gates / "request").read_text())


def test_each_api_gets_its_own_events_in_order(site):
    for ending in ("\n\n", "\r\n\r\n"):
        script(site, events(*MIXED, ending=ending))
        with site.anthropic.messages.stream(model="m", max_tokens=9, messages=HI) as stream:
            message = stream.get_final_message()
        whole = site.anthropic.messages.create(model="m", max_tokens=9, messages=HI)
        for thinking, text, *calls in (message.content, whole.content):
            assert (thinking.thinking, text.text) == ("Hmm", "Så 🙂")
            assert [(c.id, c.name, c.input) for c in calls] == [
                ("c0", "f", {"a": 1}),
                ("c1", "g", {"b": 2}),
            ]
        assert (message.usage.input_tokens, message.usage.cache_read_input_tokens) == (4, 6)

    with site.openai.responses.stream(model="m", input="Hi") as stream:
        seen = list(stream)
        response = stream.get_final_response()
    assert [event.sequence_number for event in seen] == list(range(len(seen)))
    order = [event.output_index for event in seen if hasattr(event, "output_index")]
    assert order == sorted(order)
    assert [item.type for item in response.output] == ["reasoning", "message"] + 2 * [
        "function_call"
    ]
    assert (response.output_text, response.output[2].arguments) == ("Så 🙂", '{"a": 1}')
    assert response.usage.input_tokens_details.cached_tokens == 6
    assert last_request(site)["path"] == "/v1/chat/completions"
    assert len(last_request(site)["body"]["cache_salt"]) == 64


def test_a_reply_that_is_cut_short_or_fails_says_so(site):
    script(site, events({"content": "A"}, finish="length"))
    assert site.openai.responses.create(model="m", input="Hi").status == "incomplete"
    message = site.anthropic.messages.create(model="m", max_tokens=1, messages=HI)
    assert message.stop_reason == "max_tokens"

    begun = events({"content": "A"}, finish=None)
    for tail, cause in (
        ("", "no finish_reason"),
        ('data: {"error": "out of memory"}\n\n', "memory"),
    ):
        script(site, begun + tail)
        with pytest.raises(openai.APIError, match=cause):
            list(site.openai.responses.create(model="m", input="Hi", stream=True))
        with pytest.raises(anthropic.APIError, match=cause):
            list(site.anthropic.messages.create(model="m", max_tokens=9, messages=HI, stream=True))

    script(site, begun)
    site.gate("open-ended")
    stream = site.anthropic.messages.create(model="m", max_tokens=9, messages=HI, stream=True)
    next(stream)
    os.kill(site.replicas()[0]["pid"], signal.SIGKILL)
    with pytest.raises(anthropic.APIError, match="did not finish the request"):
        list(stream)


def test_errors_have_the_form_of_each_api(site):
    with pytest.raises(anthropic.AuthenticationError) as refused:
        site.anthropic.with_options(api_key="wrong").messages.count_tokens(model="m", messages=HI)
    assert refused.value.body["type"] == "error"
    assert refused.value.body["error"]["type"] == "authentication_error"

    (site.gates / "full").write_text("429")
    status, error, headers = refusal(
        site.cluster.post, "/v1/messages", {"model": "m", "messages": HI}
    )
    assert (status, error["type"], error["message"]) == (429, "rate_limit_error", "no slot is free")
    assert headers["Retry-After"] == "7"

    body = {"model": "m", "input": "Hi", "previous_response_id": "resp_1"}
    status, error, _ = refusal(site.cluster.post, "/v1/responses", body)
    assert (status, error["param"]) == (400, "previous_response_id")


def test_custom_and_namespaced_tools_come_back_as_the_client_knows_them(site):
    script(site, events(call(0, '{"input": "a\\nb"}', "patch"), call(1, "{}", "mail__send")))
    send = {"type": "function", "name": "send"}
    tools = [
        {"type": "custom", "name": "patch"},
        {"type": "namespace", "name": "mail", "description": "Mail", "tools": [send]},
    ]
    with site.openai.responses.stream(model="m", input="Hi", tools=tools) as stream:
        custom, named = stream.get_final_response().output
    assert (custom.type, custom.input) == ("custom_tool_call", "a\nb")
    assert (named.namespace, named.name) == ("mail", "send")
    offered = [tool["function"]["name"] for tool in last_request(site)["body"]["tools"]]
    assert offered == ["patch", "mail__send"]


def test_a_response_repeats_the_request_and_takes_parsed_arguments(site):
    script(site, events(call(0, {"a": 0.1}, "f")))
    asked = {"instructions": 'Say "}}"', "metadata": {"k": "v"}, "temperature": 0.7}
    seen = list(site.openai.responses.create(model="m", input="Hi", stream=True, **asked))
    whole = site.openai.responses.create(model="m", input="Hi", **asked)
    for response in (seen[0].response, seen[-1].response, whole):
        assert {name: getattr(response, name) for name in asked} == asked
    assert seen[-1].response.output[0].arguments == '{"a": 0.1}'


def test_an_engines_own_route_gets_the_request_untranslated_but_guarded(rig):
    cluster = rig.start()
    rig.add("Own", "--exec", COMMAND, "--honours-cache-salt", "--allow-path", "/v1/responses")
    image = {"type": "input_image", "image_url": "data:,"}
    items = [{"role": "user", "content": [image | {"uuid": "a"}]}]
    items += [{"type": "function_call_output", "output": [image | {"uuid": "b"}]}]
    body = {"model": "own", "input": items, "cache_salt": "mine", "previous_response_id": "r"}
    with cluster.post("/v1/responses", body) as reply:
        seen = json.load(reply)
    assert (seen["path"], seen["body"]["model"]) == ("/v1/responses", "Own")
    assert seen["body"]["previous_response_id"] == "r"
    assert "uuid" not in json.dumps(seen["body"]) and len(seen["body"]["cache_salt"]) == 64
