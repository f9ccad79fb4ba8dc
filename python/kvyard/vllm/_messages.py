"""What the scheduler's and the workers' halves of the connector tell each other."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorHandshakeMetadata,
    KVConnectorMetadata,
    KVConnectorWorkerMetadata,
)

from kvyard import Identity, prefixes

NO_TOKEN = 2**32 - 1


class Unsupported(Exception):
    """Why blocks cannot be shared. vLLM goes on without."""


@dataclass(frozen=True)
class Layout(KVConnectorHandshakeMetadata):
    """How one rank keeps its part of a block, or why it cannot share it."""

    abi: str = ""
    dtype: str = ""
    shard: str = ""
    page_bytes: tuple[int, ...] = ()  # for each group, over its layers
    refusal: str = ""


@dataclass(frozen=True)
class Run:
    """Consecutive blocks of one identity, from index start of their chain."""

    identity: Identity
    start: int
    parent: bytes | None
    prefixes: list[bytes]


@dataclass(repr=False)
class Chain:
    """The names of consecutive blocks of a request, and the key of its owner."""

    api_key: str
    identity: Identity  # but for extra, and for a rank's layout
    prefixes: list[bytes]
    extras: list[str]
    parent: bytes | None = None

    def cut(self, start: int, end: int) -> "Chain":
        return replace(
            self,
            prefixes=self.prefixes[start:end],
            extras=self.extras[start:end],
            parent=self.prefixes[start - 1] if start else self.parent,
        )

    def branch(self, position: int, count: int) -> "Chain":
        """Names that follow the first `position` blocks, and that no prompt has."""
        parent = self.prefixes[position - 1]
        names = prefixes([NO_TOKEN] * count, 1, parent)
        extras = [self.extras[position - 1]] * count
        return replace(self, prefixes=names, extras=extras, parent=parent)

    def join(self, rest: "Chain") -> "Chain":
        return replace(
            self, prefixes=self.prefixes + rest.prefixes, extras=self.extras + rest.extras
        )

    def runs(self, layout: Layout, longest: int) -> Iterator[Run]:
        start = 0
        for extra, alike in itertools.groupby(self.extras):
            identity = replace(
                self.identity, extra=extra, abi=layout.abi, dtype=layout.dtype, shard=layout.shard
            )
            end = start + len(list(alike))
            for first in range(start, end, longest):
                part = self.cut(first, min(first + longest, end))
                yield Run(identity, first, part.parent, part.prefixes)
            start = end


@dataclass
class Segment:
    """Consecutive blocks, and their pages in each of vLLM's groups: as many for every block."""

    chain: Chain
    pages: dict[int, list[int]]


@dataclass
class Transfer:
    """It succeeds if it has blocks and all of them are moved."""

    number: int
    request_id: str
    segments: list[Segment]

    @property
    def count(self) -> int:
        return sum(len(segment.chain.prefixes) for segment in self.segments)


@dataclass(repr=False)
class Orders(KVConnectorMetadata):
    loads: list[Transfer] = field(default_factory=list)
    saves: list[Transfer] = field(default_factory=list)
    awaits_saves: bool = False  # the step ends only after every save so far

    def anon_repr(self) -> str:
        """After a crash vLLM logs this in place of every field, which would include keys."""
        return f"Orders({len(self.loads)} loads, {len(self.saves)} saves)"


@dataclass
class Results(KVConnectorWorkerMetadata):
    """For each transfer that a rank has ended: its number, and the leading blocks it moved."""

    moved: list[tuple[int, int]] = field(default_factory=list)

    def aggregate(self, other: "Results") -> "Results":
        return Results(self.moved + other.moved)
