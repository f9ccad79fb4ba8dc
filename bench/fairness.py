"""Tenants that compete for one replica of a tiny model on the built-in engine."""

import asyncio
import json
import os
import re
import resource
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cluster import ROOT, Cluster, wait_for
from processes import running
from rows import row
from tiny_model import write_model

SLOTS = 4
ROUNDS = 3
SECONDS = float(os.environ.get("FAIRNESS_SECONDS", "10"))
BACKLOG = 500
PROBES = 100
NUMBERS = count()  # starts each prompt, so that none is a hit


@dataclass
class Tenant:
    url: str
    key: str
    prompt_bytes: int = 500
    reply_tokens: int = 150
    ended: list[tuple[float, int]] = field(default_factory=list)  # when, and tokens computed

    def body(self) -> dict[str, Any]:
        return {
            "model": "tiny",
            "prompt": f"{next(NUMBERS)} ".ljust(self.prompt_bytes, "x"),
            "max_tokens": self.reply_tokens,
            "ignore_eos": True,
        }

    async def ask(self) -> None:
        async with post(self.url, self.key, self.body()) as reply:
            usage = json.loads(await reply.read())["usage"]
        cached = usage["prompt_tokens_details"]["cached_tokens"]
        self.ended.append((time.monotonic(), usage["total_tokens"] - cached))

    async def time_first_token(self) -> float:
        start = time.monotonic()
        async with post(self.url, self.key, self.body() | {"stream": True}) as reply:
            await reply.readuntil(b"data: ")
            taken = time.monotonic() - start
            await reply.read()
        return 1000 * taken

    def since(self, start: float) -> list[int]:
        return [tokens for when, tokens in self.ended if when > start]


@asynccontextmanager
async def post(url: str, key: str, body: dict[str, Any]) -> AsyncIterator[asyncio.StreamReader]:
    """Yields the reply's body."""
    address, data = urlsplit(url), json.dumps(body).encode()
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    try:
        head = f"POST /v1/completions HTTP/1.0\r\nAuthorization: Bearer {key}\r\n"
        writer.write(f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data)
        if (await reader.readuntil(b"\r\n\r\n")).split()[1] != b"200":
            raise RuntimeError((await reader.read()).decode())
        yield reader
    finally:
        writer.close()


@asynccontextmanager
async def saturating(*tenants: Tenant) -> AsyncIterator[float]:
    """Each keeps a backlog. Yields the time from which the queue has been full and steady."""

    async def repeat(tenant: Tenant) -> None:
        while True:
            await tenant.ask()

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(repeat(each)) for _ in range(BACKLOG) for each in tenants]
        await asyncio.sleep(2)
        yield time.monotonic()
        for task in tasks:
            task.cancel()
    await asyncio.sleep(1)


async def first_token_times(quiet: Tenant) -> list[float]:
    times = []
    for number in range(PROBES):
        times.append(await quiet.time_first_token())
        await asyncio.sleep(number % 10 / 100)  # so that they come at every point of a batch
    return times


def p99(values: list[float]) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[98]


async def measure_quiet(quiet: Tenant, loud: list[Tenant]) -> None:
    alone = p99(await first_token_times(quiet))
    async with saturating(*loud) as start:
        beside = p99(await first_token_times(quiet))
        ended = sum(len(tenant.since(start)) for tenant in loud)
        running = 1000 * SLOTS * (time.monotonic() - start) / ended  # by Little's law
    print(f"p99 alone: {alone:.0f} ms; one running request: {running:.0f} ms")
    row("ms to a quiet tenant's first token at p99, to their sum", beside, alone + running, "<= 1")


async def tokens_per_second(*tenants: Tenant) -> list[float]:
    async with saturating(*tenants) as start:
        await asyncio.sleep(SECONDS)
        return [sum(each.since(start)) / (time.monotonic() - start) for each in tenants]


async def measure_shares(heavy: Tenant, plain: Tenant) -> None:
    together, alone = [], []
    for _ in range(ROUNDS):
        together.append(await tokens_per_second(heavy, plain))
        alone += await tokens_per_second(plain)
    first, second = (statistics.median(side) for side in zip(*together, strict=True))
    row("tokens/s at weights 3 and 1, a frontend each", first, second)
    row("that ratio's distance from 3, in %", abs(first / second / 3 - 1) * 100, 15, "<= 1")
    total = statistics.median(sum(pair) for pair in together)
    row("tokens/s of both, to one tenant alone", total, statistics.median(alone), ">= 0.95")


@contextmanager
def second_frontend(cluster: Cluster) -> Iterator[str]:
    log = cluster.directory / "second.log"
    flags = ["--join", cluster.directory / "frontend.join", "--dir", cluster.directory / "second"]
    command = [cluster.program, "frontend", *map(str, flags), "--listen", "127.0.0.1:0"]
    with log.open("w") as output, running([str(word) for word in command], stderr=output):
        yield wait_for(lambda: re.search(r"API at (\S+)", log.read_text()), "a frontend")[1]


def main() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with (
        tempfile.TemporaryDirectory() as scratch,
        Cluster(ROOT / "build/kvyard", Path(scratch) / "up", 1) as cluster,
    ):

        def add(name: str, *flags: str) -> str:
            return str(cluster.report("tenant", "add", name, *flags)["api_key"])

        model = write_model(Path(scratch) / "tiny.gguf")
        cluster.run("model", "add", "tiny", model, "--slots", str(SLOTS), "--threads", "1")
        cluster.run("model", "load", "tiny")
        loud = [Tenant(cluster.url, add(name)) for name in ("loud", "louder")]
        asyncio.run(measure_quiet(Tenant(cluster.url, add("quiet"), 50, 1), loud))
        with second_frontend(cluster) as url:
            asyncio.run(measure_shares(Tenant(url, add("heavy", "--weight", "3")), loud[0]))


if __name__ == "__main__":
    main()
