"""Synthetic request traces, and the LRU that the store's eviction is measured against."""

import heapq
import itertools
import random
from collections import OrderedDict
from collections.abc import Callable, Iterator

Chain = list[int]


def lru_hit_rate(requests: list[Chain], capacity: int, deepest_first: bool) -> float:
    """With deepest_first, LRU too knows prefixes: it evicts a chain from its end."""
    cache: OrderedDict[int, None] = OrderedDict()
    hits = 0
    for chain in requests:
        hits += sum(1 for _ in itertools.takewhile(cache.__contains__, chain))
        for block in reversed(chain) if deepest_first else chain:
            cache[block] = None
            cache.move_to_end(block)
        while len(cache) > capacity:
            cache.popitem(last=False)
    return hits / sum(map(len, requests))


def document(number: int, length: int) -> Chain:
    return list(range(number * 64, number * 64 + length))


def zipf_ranks(rng: random.Random, population: int, count: int) -> list[int]:
    weights = [1 / rank**0.9 for rank in range(1, population + 1)]
    return rng.choices(range(population), weights, k=count)


def zipf(rng: random.Random) -> Iterator[Chain]:
    for number in zipf_ranks(rng, 10_000, 30_000):
        yield document(number, 1 + number % 15)


def zipf_with_one_offs(rng: random.Random) -> Iterator[Chain]:
    for step, number in enumerate(zipf_ranks(rng, 2_000, 15_000)):
        yield document(number, 8)
        yield document(10_000 + step, 12)


def loop(_: random.Random) -> Iterator[Chain]:
    for step in range(30_000):
        yield document(step % 1_000, 8)


def chats(rng: random.Random) -> Iterator[Chain]:
    """Each starts with one of a few system prompts, and grows by a turn after a pause."""
    fresh = itertools.count(10_000)
    turns = [(float(start), document(rng.randrange(5), 3)) for start in range(5_000)]
    while turns:
        time, chain = heapq.heappop(turns)
        chain = chain + list(itertools.islice(fresh, rng.randint(1, 6)))
        yield chain
        if rng.random() < 0.75:
            heapq.heappush(turns, (time + rng.lognormvariate(4, 1), chain))


def shifting(rng: random.Random) -> Iterator[Chain]:
    """A working set of 2,400 blocks that is replaced outright, ten times."""
    for step in range(30_000):
        yield document(step // 3_000 * 300 + rng.randrange(300), 8)


def drifting(rng: random.Random) -> Iterator[Chain]:
    """The newer a document, the more it is asked for: the case that LRU is made for."""
    for step in range(30_000):
        yield document(10_000 + step // 4 - int(rng.expovariate(1 / 150)), 8)


WORKLOADS: dict[str, Callable[[random.Random], Iterator[Chain]]] = {
    "Zipf": zipf,
    "Zipf with one-off prompts": zipf_with_one_offs,
    "loop": loop,
    "multi-turn chats": chats,
    "shifting working set": shifting,
    "drifting popularity": drifting,
}
