"""One client of Mooncake Store, in the environment of `scripts/setup.sh mooncake`.

Usage: mooncake_peer.py MASTER SEGMENT_BYTES BLOCK_BYTES BLOCKS. Each line of input is "get" or
"put", the blocks in a call, and a number of passes; the answer is a line with each pass's GB/s.
It listens on every address: start it only in mooncake.py's network namespace.
"""

import ctypes
import importlib
import mmap
import os
import random
import sys
import time
from collections.abc import Callable

Batch = Callable[[list[str], list[int], list[int]], list[int]]


def huge_pages(size: int) -> mmap.mmap:
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def address_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


class Client:
    def __init__(self, master: str, segment: int, size: int, count: int) -> None:
        self.store = importlib.import_module("mooncake.store").MooncakeDistributedStore()
        if self.store.setup("127.0.0.1", "P2PHANDSHAKE", segment, 16 << 20, "tcp", "", master):
            raise RuntimeError(f"Mooncake's client cannot start with its master at {master}")
        self.size = size
        self.keys = [f"{os.getpid()}/{number}" for number in range(count)]
        if not count:
            return
        self.sent, self.received = huge_pages(size * count), huge_pages(size * count)
        noise = random.randbytes(size + count)
        for number in range(count):
            self.sent.write(noise[number : number + size])
        for memory in self.sent, self.received:
            if self.store.register_buffer(address_of(memory), len(memory)):
                raise RuntimeError("Mooncake cannot register a buffer")

    def timed(self, call: Batch, memory: mmap.mmap, depth: int, success: int) -> float:
        places = range(address_of(memory), address_of(memory) + len(memory), self.size)
        batches = [
            (self.keys[at : at + depth], list(places[at : at + depth]))
            for at in range(0, len(self.keys), depth)
        ]
        start = time.perf_counter()
        results = [call(keys, pointers, [self.size] * len(keys)) for keys, pointers in batches]
        seconds = time.perf_counter() - start
        if failures := {code for result in results for code in result} - {success}:
            raise RuntimeError(f"Mooncake answered {failures}")
        return len(memory) / seconds / 1e9

    def put(self, depth: int) -> float:
        """Of new keys, since the put of one that is held stores nothing."""
        self.store.remove_all(True)
        return self.timed(self.store.batch_put_from, self.sent, depth, 0)

    def get(self, depth: int) -> float:
        return self.timed(self.store.batch_get_into, self.received, depth, self.size)

    def measure(self, verb: str, depth: int, passes: int) -> list[float]:
        self.put(depth)
        ctypes.memset(address_of(self.received), 0, len(self.received))
        rates = [self.put(depth) if verb == "put" else self.get(depth) for _ in range(passes)]
        if verb == "put":
            self.get(depth)
        if memoryview(self.received).cast("Q") != memoryview(self.sent).cast("Q"):
            raise RuntimeError("Mooncake returned other bytes than were put")
        return rates


def main() -> None:
    # The library prints too.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    client = Client(sys.argv[1], *map(int, sys.argv[2:]))
    print("ready", file=answers)
    for line in sys.stdin:
        verb, depth, passes = line.split()
        print(*client.measure(verb, int(depth), int(passes)), file=answers)
    client.store.close()


if __name__ == "__main__":
    main()
