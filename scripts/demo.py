"""Shows KV blocks reused across workers but not tenants, a JSON schema, and a split prefill."""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.error
from collections.abc import Iterator
from http.client import HTTPResponse
from pathlib import Path
from typing import Any, NamedTuple

from cluster import ROOT, Cluster
from demo_model import demo_model
from throttle import throttled

PROMPT_TOKENS = 2000
SHIPS = ["Heron", "Marigold", "North Star", "Petrel", "Juniper", "Alba", "Two Sisters"]
CARGOES = ["timber", "salt", "apples", "wool", "roof tiles"]
WEATHER = ["calm", "foggy", "windy", "rainy"]
FACTS = "The harbour master of Skerry Bay is Ingrid Holm. The lighthouse is painted red and white."
ARRIVAL_SCHEMA = {
    "type": "object",
    "properties": {
        "ship": {"type": "string", "enum": SHIPS},
        "cargo": {"type": "string", "enum": CARGOES},
        "weather": {"type": "string", "enum": WEATHER},
    },
    "required": ["ship", "cargo", "weather"],
    "additionalProperties": False,
}


class Answer(NamedTuple):
    text: str
    prompt_tokens: int
    cached_tokens: int
    first_token_seconds: float
    prefill_node: str | None


def logbook(days: int) -> str:
    entries = (
        f"Day {day} was {WEATHER[day % 4]}. The {SHIPS[day % 7]} tied up at the quay with a load"
        f" of {CARGOES[day % 5]}, and left on the evening tide."
        for day in range(1, days + 1)
    )
    return "\n".join(["This is the logbook of Skerry Bay harbour.", *entries, FACTS])


def events(response: HTTPResponse) -> Iterator[Any]:
    for line in response:
        if line.startswith(b"data: {"):
            event = json.loads(line.removeprefix(b"data: "))
            if "error" in event:
                raise RuntimeError(event["error"]["message"])
            yield event


def ask(cluster: Cluster, node: str, text: str, key: str | None = None, **fields: Any) -> Answer:
    body = {
        "model": "demo",
        "messages": [{"role": "user", "content": text}],
        "temperature": 0,
        "max_tokens": 24,
        "stop": "\n",
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    start = time.monotonic()
    with cluster.post("/v1/chat/completions", body | fields, key, node) as response:
        stream = events(response)
        first = next(stream)
        seconds = time.monotonic() - start
        *chunks, last = first, *stream
    reply = "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)
    usage = last["usage"]
    cached = usage["prompt_tokens_details"]["cached_tokens"]
    prefill_node = response.headers["X-Kvyard-Prefill-Node"]
    return Answer(reply.strip(), usage["prompt_tokens"], cached, seconds, prefill_node)


def sized_logbook(cluster: Cluster) -> str:
    """Tokenizers differ, so two short samples measure an entry."""
    short, longer = (
        ask(cluster, "w1", logbook(days), max_tokens=1, cache_prompt=False).prompt_tokens
        for days in (1, 4)
    )
    return logbook((PROMPT_TOKENS - short) * 3 // (longer - short) - 1)


def show_command(cluster: Cluster, *arguments: str) -> None:
    print(f"\n$ kvyard {' '.join(arguments)}", flush=True)
    subprocess.run([cluster.program, *arguments], env=cluster.environment(), check=True)


def show_request(
    cluster: Cluster,
    title: str,
    node: str,
    book: str,
    question: str,
    key: str | None = None,
    **fields: Any,
) -> Answer:
    print(f"\n{title}\n  question:            {question}", flush=True)
    answer = ask(cluster, node, f"{book}\n\n{question}", key, **fields)
    print(f"  answer:              {' '.join(answer.text.split())}")
    print(f"  cached tokens:       {answer.cached_tokens} of {answer.prompt_tokens}")
    print(f"  time to first token: {answer.first_token_seconds:.2f} s")
    return answer


def parse_arrival(text: str) -> Any:
    """Raises RuntimeError unless the text follows ARRIVAL_SCHEMA."""
    try:
        match arrival := json.loads(text):
            case {"ship": ship, "cargo": cargo, "weather": weather, **others} if not others:
                if ship in SHIPS and cargo in CARGOES and weather in WEATHER:
                    return arrival
    except json.JSONDecodeError as error:
        raise RuntimeError(f"the reply is not JSON ({error}): {text}") from None
    raise RuntimeError(f"the reply does not follow the schema: {text}")


def show_schema_request(cluster: Cluster, title: str, node: str, book: str) -> None:
    question = "Give the ship, cargo and weather of day 1 as JSON."
    wanted = {"type": "json_schema", "json_schema": {"name": "arrival", "schema": ARRIVAL_SCHEMA}}
    answer = show_request(
        cluster, title, node, book, question, response_format=wanted, max_tokens=256, stop=[]
    )
    fields = ", ".join(f"{name} = {value}" for name, value in parse_arrival(answer.text).items())
    print(f"  parsed and checked:  {fields}")


def show_split(cluster: Cluster, book: str, question: str) -> None:
    show_command(cluster, "model", "set", "demo", "--prefill-selector", "node=w1")
    replicas = cluster.report("model", "ls")[0]["replicas"]
    engine = next(replica["pid"] for replica in replicas if replica["node"] == "w2")
    half = book[len(book) // 2 :]
    with throttled(engine, 1 / 5):
        title = "5. Worker 2, slowed to a fifth, reads half of the logbook alone."
        show_request(cluster, title, "w2", half, question, cache_prompt=False)
        time.sleep(2)  # for the frontend to hear of its speed
        title = "   With a split, worker 1 prefills the same text for it."
        answer = show_request(cluster, title, "w2", half, question)
    print(f"  prefilled on:        {answer.prefill_node or 'w2, since that was as quick'}")


def demonstrate(cluster: Cluster, model: Path) -> None:
    print(f"Started nats-server, a frontend at {cluster.url}, and workers w1 and w2.")
    template = os.environ.get("CHAT_TEMPLATE")
    flags = ["--chat-template", template] if template else []
    show_command(cluster, "model", "add", "demo", str(model), *flags)
    for node in ("w1", "w2"):
        show_command(cluster, "model", "load", "demo", "--node", node)
    other = cluster.report("tenant", "add", "other")["api_key"]
    book = sized_logbook(cluster)
    who, colour = "Who is the harbour master of Skerry Bay?", "What colour is the lighthouse?"
    show_request(cluster, "1. Worker 1 reads a long logbook.", "w1", book, who)
    show_request(cluster, "2. Worker 2 pulls the logbook's blocks from it.", "w2", book, colour)
    show_request(cluster, "3. Another tenant shares none of them.", "w2", book, colour, other)
    show_schema_request(cluster, "4. A reply follows a JSON schema.", "w1", book)
    show_split(cluster, book, who)


def main() -> None:
    chosen = os.environ.get("MODEL", "").strip()
    model = Path(chosen).expanduser().resolve() if chosen else demo_model()
    with tempfile.TemporaryDirectory(prefix="kvyard-demo-") as scratch:
        try:
            with Cluster(ROOT / "build" / "kvyard", Path(scratch) / "cluster") as cluster:
                demonstrate(cluster, model)
        except urllib.error.HTTPError as refusal:
            error = json.load(refusal)["error"]
            hint = "\nFor the demo, set CHAT_TEMPLATE." if "template" in error["message"] else ""
            sys.exit(f"The request was refused: {error['message']}{hint}")
        except (RuntimeError, subprocess.CalledProcessError) as error:
            sys.exit(f"The demo failed: {error}")
    print(f"""
The demo's cluster has stopped. To keep one running:

  build/kvyard up --dir cluster

and in another terminal:

  . cluster/env
  build/kvyard model add demo {model}
  curl "$KVYARD_URL/v1/chat/completions" -H "Authorization: Bearer $KVYARD_API_KEY" \\
    -d '{{"model": "demo", "messages": [{{"role": "user", "content": "Hello"}}]}}'""")


if __name__ == "__main__":
    main()
