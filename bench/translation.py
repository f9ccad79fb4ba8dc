"""The frontend's work on a coding agent's request of 100,000 tokens, through each API."""

import json
import tempfile
from pathlib import Path
from typing import Any

from cluster import ROOT
from processes import output_of
from rows import row

TEXT_BYTES = 400_000  # at four to a token
TOOLS, TURNS = 20, 100
LIMIT_MS = 10

Body = dict[str, Any]


def make_bodies() -> dict[str, Body]:
    """A sixth is system text and tools. The rest is tool results, which are this project's code."""
    code = "".join(path.read_text() for path in sorted((ROOT / "src").rglob("*.c")))
    share, result_bytes = TEXT_BYTES // 12, TEXT_BYTES * 5 // 6 // TURNS
    system, description = code[-share:], code[: share // TOOLS]
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    named = [{"name": f"tool{i}", "description": description} for i in range(TOOLS)]
    functions = [tool | {"parameters": schema} for tool in named]
    chat: list[Body] = [{"role": "system", "content": system}]
    items: list[Body] = []
    messages: list[Body] = []
    for turn in range(TURNS):
        name, arguments = f"call{turn}", {"path": f"src/{turn}.c"}
        call = {"name": "tool0", "arguments": json.dumps(arguments)}
        result = code[turn * result_bytes :][:result_bytes]
        chat += [
            {"role": "assistant", "tool_calls": [{"id": name, "function": call}]},
            {"role": "tool", "tool_call_id": name, "content": result},
        ]
        items += [
            {"type": "function_call", "call_id": name} | call,
            {"type": "function_call_output", "call_id": name, "output": result},
        ]
        use = {"type": "tool_use", "id": name, "name": "tool0", "input": arguments}
        answer = {"type": "tool_result", "tool_use_id": name, "content": result}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [answer]}]
    return {
        "/v1/chat/completions": {
            "messages": chat,
            "tools": [{"type": "function", "function": each} for each in functions],
        },
        "/v1/responses": {
            "instructions": system,
            "input": items,
            "tools": [{"type": "function"} | each for each in functions],
        },
        "/v1/messages": {
            "system": system,
            "messages": messages,
            "tools": [tool | {"input_schema": schema} for tool in named],
        },
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory) / "body.json"
        for path, body in make_bodies().items():
            file.write_text(json.dumps({"model": "m"} | body))
            taken = output_of(ROOT / "build/bench/bench-translation", path, file)["ms"]
            target = "" if path == "/v1/chat/completions" else "<= 1"
            row(f"ms to read, translate and hash {path}", taken, LIMIT_MS, target)
