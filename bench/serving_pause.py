"""How long a save holds up another stream, at a short and at a long context, on a tiny model.

The saved tokens are generated after a stored prompt, so no prefill falls into the time that is
watched: from the request's last token to the end of its reply.
"""

import itertools
import random
import statistics
import string
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from cluster import wait_for
from demo import events
from models import write_architecture
from rows import heading, rounded_row
from serving_sides import MIB, QUICK, Ours, complete, kvyard, settle, streamed

SHORT, LONG, CONTEXT = 3000, 30000, 32768
SAVED, BLOCK_TOKENS = 500, 64
ROUNDS = 2 if QUICK else 9
OTHER_REPLY = 16384  # it is cut off long before


class Gaps(NamedTuple):
    """Between the other stream's tokens, in milliseconds."""

    longest: float  # during the save
    usual: float  # while both streams generate


@contextmanager
def other_stream(ours: Ours) -> Iterator[list[float]]:
    """The times of its tokens, which begin before the block and end after it."""
    times: list[float] = []
    done = threading.Event()

    def listen() -> None:
        with ours.post("/v1/completions", streamed("Go", OTHER_REPLY)) as response:
            for _ in events(response):
                is_last = done.is_set()
                times.append(time.monotonic())
                if is_last:
                    return
        raise RuntimeError("the other stream ended before the save did")

    with ThreadPoolExecutor(1) as pool:
        listener = pool.submit(listen)
        try:
            wait_for(lambda: bool(times) or listener.done(), "the other stream")
            yield times
        finally:
            done.set()
        listener.result()


def gaps_between(times: list[float], start: float, end: float) -> list[float]:
    pairs = itertools.pairwise(times)
    return [1000 * (late - early) for early, late in pairs if late > start and early < end]


def watch_save(ours: Ours, stored: str, turn: int) -> Gaps:
    prompt = f"{stored}{turn}"  # so that the blocks after it are new
    settle()
    with other_stream(ours) as times:
        reply = complete(ours, streamed(prompt, SAVED))
    kept = complete(ours, streamed(prompt + reply.text, 1)).cached
    if reply.cached < len(stored) - BLOCK_TOKENS or kept < len(prompt) + SAVED - BLOCK_TOKENS:
        raise RuntimeError(
            f"of {len(prompt)} + {SAVED} tokens, {reply.cached} were reused and {kept} kept"
        )
    return Gaps(
        max(gaps_between(times, reply.tokens[-1], reply.end)),
        statistics.median(gaps_between(times, reply.tokens[0], reply.tokens[-1])),
    )


def measure(scratch: Path) -> None:
    model = write_architecture(scratch / "pause.gguf", "llama", CONTEXT)
    letters = random.Random(0)
    prompts = ["".join(letters.choices(string.ascii_letters, k=size)) for size in (LONG, SHORT)]
    with kvyard(model, CONTEXT, 1) as ours:
        for prompt in prompts:
            complete(ours, streamed(prompt, 1))
        rounds = [[watch_save(ours, prompt, turn) for prompt in prompts] for turn in range(ROUNDS)]
        held = ours.adapter_bytes() / MIB
    long, short = (
        Gaps(*map(statistics.median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)
    )
    heading("another stream's gaps, by tokens of context (ms)", str(LONG), str(SHORT))
    name = f"longest while {SAVED} new tokens are saved"
    rounded_row(name, long.longest, short.longest, "<= 2", note=f"(median of {ROUNDS})")
    rounded_row("usual, before the save", long.usual, short.usual)
    rounded_row("adapter and hook, resident (MiB)", held, None, "<= 128")
