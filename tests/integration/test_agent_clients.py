"""Real agent clients, unchanged, in a streamed tool loop whose second turn is on another worker."""

import asyncio
import json

import agents
import anthropic
import openai
import pytest
from engine_rig import add, anthropic_client_of, client_of, noise
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from models import (
    WEATHER_TOOL,
    png_url,
    write_architecture,
    write_projector,
    write_tool_caller,
)

FUNCTION = WEATHER_TOOL["function"]
RESPONSES_TOOL = {"type": "function", "strict": False} | FUNCTION
MESSAGES_TOOL = {
    "name": FUNCTION["name"],
    "description": FUNCTION["description"],
    "input_schema": FUNCTION["parameters"],
}
OSLO = {"city": "Oslo"}
ASK = {"role": "user", "content": "Weather?"}


def on(node):
    return {"X-Kvyard-Node": node}


def get_weather(city: str) -> str:
    """The weather in a city"""
    return f"Rain in {city}"


@pytest.fixture(scope="module")
def cluster(needs_engine, up_for_module, tmp_path_factory):
    cluster = up_for_module(workers=2)
    add(cluster, "caller", write_tool_caller(tmp_path_factory.mktemp("caller") / "m.gguf"))
    folder = tmp_path_factory.mktemp("vision")
    write_projector(folder / "eyes.gguf")
    add(cluster, "vision", write_architecture(folder / "m.gguf", "llama"), "--context", "512")
    for node in ("w1", "w2"):
        cluster.run("model", "load", "caller", "--node", node)
    return cluster


@pytest.fixture
def system(request):
    """Long enough to be worth a pull, and new to the cache."""
    return noise(1500, request.node.name)


@pytest.fixture(scope="module")
def client(cluster):
    with client_of(cluster, _strict_response_validation=True) as client:
        yield client


@pytest.fixture(scope="module")
def claude(cluster):
    with anthropic_client_of(cluster) as client:
        yield client


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """No telemetry, and no proxy."""
    agents.set_tracing_disabled(True)
    for name in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def chat_turn(client, messages, node):
    with client.chat.completions.stream(
        model="caller",
        messages=messages,
        tools=[WEATHER_TOOL],
        stream_options={"include_usage": True},
        extra_headers=on(node),
    ) as stream:
        return stream.get_final_completion()


def responses_turn(client, system, items, node):
    with client.responses.stream(
        model="caller",
        instructions=system,
        input=items,
        tools=[RESPONSES_TOOL],
        extra_headers=on(node),
    ) as stream:
        assert [event.sequence_number for event in stream][:3] == [0, 1, 2]
        return stream.get_final_response()


def messages_turn(claude, system, messages, node):
    with claude.messages.stream(
        model="caller",
        max_tokens=100,
        system=system,
        messages=messages,
        tools=[MESSAGES_TOOL],
        extra_headers=on(node),
    ) as stream:
        return stream.get_final_message()


def test_openai_chat(client, system):
    messages = [{"role": "system", "content": system}, ASK]
    first = chat_turn(client, messages, "w1").choices[0].message
    (call,) = first.tool_calls
    assert json.loads(call.function.arguments) == OSLO
    messages += [first, {"role": "tool", "tool_call_id": call.id, "content": "Rain"}]
    assert chat_turn(client, messages, "w2").usage.prompt_tokens_details.cached_tokens > 0


def test_openai_responses(client, system):
    first = responses_turn(client, system, [ASK], "w1")
    (call,) = first.output
    assert (call.name, json.loads(call.arguments)) == ("get_weather", OSLO)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Rain"}
    second = responses_turn(client, system, [ASK, call.to_dict(), result], "w2")
    assert second.usage.input_tokens > first.usage.input_tokens + len("OsloRain")
    assert second.usage.input_tokens_details.cached_tokens > 0


def test_anthropic_with_a_billing_line_that_changes(claude, system):
    def blocks(turn):
        line = f"x-anthropic-billing-header: cc_version=2.1; cch={turn};"
        return [{"type": "text", "text": text} for text in (line, system)]

    first = messages_turn(claude, blocks(1), [ASK], "w1")
    (call,) = first.content
    assert (first.stop_reason, call.name, call.input) == ("tool_use", "get_weather", OSLO)
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Rain"}
    turns = [ASK, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    usage = messages_turn(claude, blocks(2), turns, "w2").usage
    assert usage.cache_read_input_tokens > 0
    counted = claude.messages.count_tokens(
        model="caller", system=blocks(3), messages=turns, tools=[MESSAGES_TOOL]
    )
    assert counted.input_tokens == usage.input_tokens + usage.cache_read_input_tokens


def test_openai_agents(cluster, system):
    seen = []

    @agents.function_tool(name_override="get_weather")
    def weather(city: str) -> str:
        seen.append(city)
        agent.model_settings.extra_headers = on("w2")
        # The generated model would call the tool for ever.
        agent.tool_use_behavior = "stop_on_first_tool" if len(seen) > 1 else "run_llm_again"
        return get_weather(city)

    client = openai.AsyncOpenAI(base_url=f"{cluster.url}/v1", api_key=cluster.api_key)
    model = agents.OpenAIResponsesModel("caller", client)
    settings = agents.ModelSettings(extra_headers=on("w1"))
    agent = agents.Agent("a", instructions=system, tools=[weather], model_settings=settings)
    agent.model = model

    async def run():
        async with client:
            result = agents.Runner.run_streamed(agent, "Weather?")
            async for _ in result.stream_events():
                pass
            return result

    result = asyncio.run(run())
    assert (seen, result.final_output) == (["Oslo", "Oslo"], "Rain in Oslo")
    assert result.raw_responses[1].usage.input_tokens_details.cached_tokens > 0
    assert f"request_id={result.raw_responses[1].request_id} " in cluster.log()


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_langchain(cluster, system, api):
    weather = tool(get_weather)

    def turn(messages, node):
        common = {"model": "caller", "api_key": cluster.api_key, "default_headers": on(node)}
        if api == "messages":
            model = ChatAnthropic(base_url=cluster.url, max_tokens=100, **common)
        else:
            options = {"use_responses_api": api == "responses", "stream_usage": True}
            model = ChatOpenAI(base_url=f"{cluster.url}/v1", **common, **options)
        first, *rest = model.bind_tools([weather]).stream(messages)
        return sum(rest, first)

    messages = [SystemMessage(system), HumanMessage("Weather?")]
    first = turn(messages, "w1")
    (call,) = first.tool_calls
    assert call["args"] == OSLO
    second = turn([*messages, first, weather.invoke(call)], "w2")
    assert second.usage_metadata["input_token_details"]["cache_read"] > 0


def test_a_conversation_has_the_same_blocks_and_route_through_each_api(client, claude, system):
    call = {"name": "get_weather", "arguments": '{"city":"Oslo"}'}
    chat = client.chat.completions.with_raw_response.create(
        model="caller",
        tools=[WEATHER_TOOL],
        messages=[
            {"role": "system", "content": system},
            ASK,
            {
                "role": "assistant",
                "tool_calls": [{"id": "c", "type": "function", "function": call}],
            },
            {"role": "tool", "tool_call_id": "c", "content": system[::-1]},
        ],
        extra_headers=on("w2"),
    )
    prompt = chat.parse().usage.prompt_tokens
    responses = client.responses.with_raw_response.create(
        model="caller",
        tools=[RESPONSES_TOOL],
        instructions=system,
        input=[
            ASK,
            {"type": "function_call", "call_id": "c"} | call,
            {"type": "function_call_output", "call_id": "c", "output": system[::-1]},
        ],
    )
    use = {"type": "tool_use", "id": "c", "name": "get_weather", "input": OSLO}
    result = {"type": "tool_result", "tool_use_id": "c", "content": system[::-1]}
    messages = claude.messages.with_raw_response.create(
        model="caller",
        max_tokens=100,
        tools=[MESSAGES_TOOL],
        system=system,
        messages=[
            ASK,
            {"role": "assistant", "content": [use]},
            {"role": "user", "content": [result]},
        ],
    )
    assert responses.parse().usage.input_tokens_details.cached_tokens == prompt - 1
    assert messages.parse().usage.cache_read_input_tokens == prompt - 1
    assert [reply.headers["X-Kvyard-Node"] for reply in (responses, messages)] == ["w2", "w2"]


def test_images_and_structured_output_reach_the_engine(client, claude):
    schema = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}
    schema["additionalProperties"] = False
    url = png_url((255, 0, 0))
    source = {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
    turn = {"role": "user", "content": [{"type": "image", "source": source}]}
    response = client.responses.create(
        model="vision",
        input=[{"role": "user", "content": [{"type": "input_image", "image_url": url}]}],
        text={"format": {"type": "json_schema", "name": "a", "schema": schema}},
        temperature=0,
    )
    message = claude.messages.create(
        model="vision",
        max_tokens=200,
        messages=[turn],
        output_config={"format": {"type": "json_schema", "schema": schema}},
        extra_body={"temperature": 0},
    )
    assert json.loads(response.output_text) == json.loads(message.content[0].text) == {"a": 1}
    counted = claude.messages.count_tokens(model="vision", messages=[turn]).input_tokens
    assert counted == response.usage.input_tokens


def test_a_prompt_past_the_context_is_counted_and_refused_in_claude_codes_words(claude):
    fields = {"model": "vision", "messages": [{"role": "user", "content": noise(600, 1)}]}
    assert claude.messages.count_tokens(**fields).input_tokens > 600
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        claude.messages.create(max_tokens=1, **fields)
