"""Time to the first token, tokens/s and memory, on a real model.

The sides take turns, and a row is the ratio of medians, against the better of llama-server's two
KV layouts. Flash attention is on: without it, the prefill and the generation were both slower.
"""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from demo import logbook
from rows import heading, rounded_row
from serving_sides import (
    MIB,
    QUICK,
    REPLY,
    SLOTS,
    THREADS,
    Ours,
    Peer,
    Reply,
    Side,
    complete,
    kvyard,
    llama_servers,
    settle,
    streamed,
)

# None is a multiple of 16. They descend, so that a slot which holds one holds the next.
PREFIXES = [269, 251, 237] if QUICK else [2029, 2011, 2003, 1993, 1973]
NEW, CONTEXT = 64, 2304
GENERATED = 16 if QUICK else REPLY
SHORT_REPLY = 4  # where only the first token is timed
OTHER_WORKERS = ["w2", "w3"]
HOPELESS = 0.8  # a layout whose first rate is below this share of the other's gets no more runs

Samples = defaultdict[str, list[float]]  # by the side's name


class Workload:
    def __init__(self, ours: Ours, peers: list[Peer]) -> None:
        self.ours, self.peers = ours, peers
        self.sides: list[Side] = [ours, *peers]
        self.text = peers[0].tokenize(logbook(200))
        self.unused_tokens = itertools.count(max(1000, self.text[1] + 1))
        self.prefix: list[int] = []  # the latest, which w1 and each peer's first slot hold

    def fresh(self, count: int) -> list[int]:
        """Tokens whose first is in no other prompt at that place."""
        token = next(token for token in self.unused_tokens if token not in self.text)
        return [token, *self.text[1:count]]

    def ask(
        self,
        side: Side,
        prompt: list[int],
        count: int,
        cached: int,
        node: str = "w1",
        slot: int = 0,
    ) -> Reply:
        # The bias picks a plain word, so that each token is one event and no reply ends early.
        body = streamed(prompt, count) | {"logit_bias": {str(self.text[1]): 100}}
        reply = complete(side, body, node, slot)
        if reply.cached != cached:
            raise RuntimeError(f"{side.name} reused {reply.cached} tokens instead of {cached}")
        return reply

    def warm_up(self) -> None:
        for node in [*OTHER_WORKERS, "w1"]:
            self.ask(self.ours, self.fresh(NEW + 1), SHORT_REPLY, 0, node)
        for peer in self.peers:
            self.ask(peer, self.fresh(NEW + 1), SHORT_REPLY, 0)

    def time_first_token(self, samples: Samples, cached: int, node: str = "w1") -> None:
        prompt = self.prefix + self.fresh(NEW)
        for side in in_turn(self.sides, len(samples[Ours.name])):
            settle()
            reply = self.ask(side, prompt, SHORT_REPLY, cached, node)
            samples[side.name].append(1000 * (reply.tokens[0] - reply.start))

    def rate(self, side: Side, prompts: list[list[int]]) -> float:
        """From when every stream has its first token, to the end of the last reply."""

        def run(slot: int) -> Reply:
            return self.ask(side, prompts[slot], GENERATED, len(prompts[slot]) - NEW, slot=slot)

        settle()
        with ThreadPoolExecutor(len(prompts)) as pool:
            replies = list(pool.map(run, range(len(prompts))))
        start = max(reply.tokens[0] for reply in replies)
        count = sum(moment > start for reply in replies for moment in reply.tokens)
        return count / (max(reply.end for reply in replies) - start)


def in_turn(sides: list[Side], turn: int) -> list[Side]:
    first = turn % len(sides)
    return sides[first:] + sides[:first]


def print_samples(name: str, samples: Samples, target: str) -> None:
    medians = {side: statistics.median(values) for side, values in samples.items()}
    ours = medians.pop(Ours.name)
    best = (max if target.startswith(">") else min)(medians, key=medians.__getitem__)
    note = f"({best}, median of {len(samples[best])})"
    rounded_row(name, ours, medians[best], target, note=note)


def measure_first_tokens(work: Workload) -> None:
    """Each of the other workers is asked once for a prefix, so it has to pull all of it."""
    cold: Samples = defaultdict(list)
    warm: Samples = defaultdict(list)
    pulled: Samples = defaultdict(list)
    for length in reversed(PREFIXES[::2]):
        work.prefix = work.fresh(length)
        work.time_first_token(cold, 0)
        for node in OTHER_WORKERS:
            work.time_first_token(warm, length)
            work.time_first_token(pulled, length, node)
    print_samples("time to first token, cold (ms)", cold, "<= 1.05")
    print_samples("time to first token, warm on the same worker (ms)", warm, "<= 1.2")
    print_samples("time to first token, prefix on another worker (ms)", pulled, "<= 1.25")


def measure_rate(work: Workload, streams: int) -> None:
    samples: Samples = defaultdict(list)
    sides = work.sides
    for turn, length in enumerate(PREFIXES):
        prompts = [work.prefix[:length] + work.fresh(NEW) for _ in range(streams)]
        for side in in_turn(sides, turn):
            samples[side.name].append(work.rate(side, prompts))
        floor = HOPELESS * max(samples[peer.name][0] for peer in work.peers)
        sides = [work.ours, *(peer for peer in work.peers if samples[peer.name][0] >= floor)]
    name = f"tokens/s, saves included, {streams} stream{'s' * (streams > 1)}"
    print_samples(
        name, defaultdict(list, {side.name: samples[side.name] for side in sides}), ">= 0.95"
    )


def measure_rates(work: Workload) -> None:
    """One stream comes first, since full idle slots would slow a peer with a unified cache."""
    if not work.prefix:
        work.prefix = work.fresh(PREFIXES[0])
        work.time_first_token(defaultdict(list), 0)
    measure_rate(work, 1)
    for peer in work.peers:
        work.ask(peer, work.prefix + work.fresh(NEW), 1, PREFIXES[-1])
        peer.copy_first_slot()
    measure_rate(work, SLOTS)


def measure(model: Path, parts: Collection[str]) -> None:
    print(f"\n{model.name}, {THREADS} threads, replies of {GENERATED} tokens,")
    print(f"{PREFIXES[-1]} to {PREFIXES[0]} shared tokens and {NEW} new")
    # Copying old prompts to RAM would only delay the peers, whose slots hold what is asked next.
    with (
        kvyard(model, CONTEXT, 1 + len(OTHER_WORKERS)) as ours,
        llama_servers(model, CONTEXT, "--flash-attn", "on", "--cache-ram", "0") as peers,
    ):
        work = Workload(ours, peers)
        work.warm_up()
        heading("speed", Ours.name, "direct")
        if "first-token" in parts:
            measure_first_tokens(work)
        if "rate" in parts:
            measure_rates(work)
        heading("memory after those runs (MiB)", "planned", "resident")
        planned, held = ours.replica()["memory"] / MIB, ours.engine_bytes() / MIB
        rounded_row("adapter and llama-server", planned, held, ">= 0.8", "<= 1.2")
        rounded_row("adapter and hook, resident", ours.adapter_bytes() / MIB, None, "<= 128")
