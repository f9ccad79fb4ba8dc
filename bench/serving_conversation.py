"""Tokens reused and bytes stored in a tool conversation that changes worker each turn.

These are counts, so one run is enough. llama-server keeps its checkpoints and its prompt cache.
"""

import json
import time
from pathlib import Path
from typing import Any, NamedTuple

from models import COMMON, HEAD, WEATHER_TOOL, write_architecture
from rows import heading, rounded_row
from serving_sides import REPLY, Ours, Side, kvyard, llama_servers

TURNS, CONTEXT, WORKERS = 20, 8192, 2
KINDS = {"llama": "dense", "gemma3": "sliding-window", "qwen35": "hybrid"}
CITIES = ["Oslo", "Valparaiso", "Accra", "Kathmandu", "Perth", "Tbilisi", "Quito"]
# K and V of each layer, in f16
DENSE_TOKEN_BYTES = 2 * COMMON["block_count"] * COMMON["attention.head_count_kv"] * HEAD * 2
REPORT_SECONDS = 3  # longer than a worker takes to report what it holds


class Outcome(NamedTuple):
    reused: int
    final_tokens: int


def question(turn: int) -> dict[str, Any]:
    return {"role": "user", "content": f"What is the weather in {CITIES[turn % len(CITIES)]}?"}


def continuation(turn: int, reply: str) -> list[dict[str, Any]]:
    """Every other reply also gets a tool call, which a model with random weights never makes."""
    said = {"role": "assistant", "content": reply}
    if turn % 2:
        return [said, question(turn + 1)]
    city = {"city": CITIES[turn % len(CITIES)]}
    function = {"name": "get_weather", "arguments": json.dumps(city)}
    call = {"id": f"call_{turn}", "type": "function", "function": function}
    result = json.dumps(city | {"celsius": turn, "wind": "light", "sky": "overcast"})
    return [
        said | {"tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": result},
    ]


def converse(side: Side) -> Outcome:
    messages = [{"role": "system", "content": "Answer with the tools' help."}, question(0)]
    reused = 0
    for turn in range(TURNS):
        body = {
            "messages": messages,
            "tools": [WEATHER_TOOL],
            "max_tokens": REPLY,
            "temperature": 0,
        }
        with side.post("/v1/chat/completions", body, f"w{1 + turn % WORKERS}") as response:
            answer = json.load(response)
        usage = answer["usage"]
        if usage["completion_tokens"] != REPLY:
            raise RuntimeError(f"{side.name} sent {usage['completion_tokens']} tokens of {REPLY}")
        reused += usage["prompt_tokens_details"]["cached_tokens"]
        messages += continuation(turn, answer["choices"][0]["message"]["content"])
    return Outcome(reused, usage["total_tokens"])


def stored_bytes(ours: Ours) -> int:
    """Of the fuller worker's RAM tier, which has each block once, with its header and padding."""
    time.sleep(REPORT_SECONDS)
    return int(max(node["ram_bytes"] for node in ours.cluster.report("node", "ls")))


def compare_reuse(scratch: Path, architecture: str) -> tuple[int, int]:
    """Returns the bytes stored and the tokens of the final context."""
    model = write_architecture(scratch / f"{architecture}.gguf", architecture, CONTEXT)
    with kvyard(model, CONTEXT, WORKERS) as ours:
        outcome = converse(ours)
        stored = stored_bytes(ours)
    with llama_servers(model, CONTEXT) as peers:
        best = max(converse(peer) for peer in peers)
    if best.final_tokens != outcome.final_tokens:
        raise RuntimeError(
            f"the contexts differ: {outcome.final_tokens} tokens, and {best.final_tokens}"
        )
    rounded_row(f"{KINDS[architecture]} ({architecture})", outcome.reused, best.reused, ">= 0.95")
    return stored, outcome.final_tokens


def measure(scratch: Path) -> None:
    heading(f"tokens reused in {TURNS} turns with tools", Ours.name, "direct")
    results = {architecture: compare_reuse(scratch, architecture) for architecture in KINDS}
    stored, tokens = results["llama"]
    heading("size of the dense conversation (KiB)", "stored", "final KV")
    name = "the fuller worker's RAM tier, with block headers"
    rounded_row(name, stored / 1024, tokens * DENSE_TOKEN_BYTES / 1024, "<= 1.2")
