"""Finds out, off the scheduler's thread, how much of a request the store holds."""

import itertools
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from kvyard._library import MAX_CHAIN, MAX_WAIT_MS
from kvyard.vllm._cache import Cache
from kvyard.vllm._groups import Groups
from kvyard.vllm._identity import Namer
from kvyard.vllm._messages import Chain, Layout
from kvyard.vllm._ticket import Ticket

LOOKERS = 4
MAX_SNAPSHOT_PROBES = 32
# More than a chat template puts after the last message.
CLOSING_TOKENS = 32


@dataclass(repr=False)
class Holding:
    """In blocks from the request's start."""

    chain: Chain  # of the prompt
    held: int  # what the store has, or has been sent
    usable: int  # what can be loaded
    missing: list[int] = field(default_factory=list)  # the snapshots to save, in order


@dataclass(repr=False)
class Lookup:
    answer: Future[Holding]
    deadline: float


class Lookups:
    def __init__(
        self, cache: Cache, namer: Namer, groups: Groups, layouts: list[Layout], timeout: float
    ) -> None:
        self._cache, self._namer, self._groups = cache, namer, groups
        self._layouts, self._timeout = layouts, timeout
        self._lookers = ThreadPoolExecutor(LOOKERS, "kvyard-lookup")

    def _count_in(self, layout: Layout, chain: Chain, waits: bool) -> int:
        held = 0
        for run in chain.runs(layout, MAX_CHAIN):
            before, count = 0, self._cache.lookup(run, chain.api_key, waits)
            # The worker may answer a decoder in stages.
            while waits and before < count < len(run.prefixes):
                before, count = count, self._cache.lookup(run, chain.api_key, waits)
            held += count
            if count < len(run.prefixes):
                break
        return held

    def _count(self, chain: Chain, waits: bool) -> int:
        held = len(chain.prefixes)
        for layout in self._layouts:
            held = self._count_in(layout, chain.cut(0, held), waits)
        return held

    def _find_snapshot(self, chain: Chain, deepest: int, waits: bool) -> int:
        end = time.monotonic() + self._timeout / 2
        for position in itertools.islice(
            range(deepest, 0, -self._groups.stride), MAX_SNAPSHOT_PROBES
        ):
            # With its parent, which a pulled part must be stored under.
            probe = chain.cut(position - 1, position).join(self._groups.parts(chain, position))
            if self._count(probe, waits) == len(probe.prefixes):
                return position
            if time.monotonic() > end:
                break
        return 0

    def _with_snapshots(self, chain: Chain, ticket: Ticket) -> Holding:
        held, last = self._count(chain, ticket.is_decoder), len(chain.prefixes)
        # Where this prompt leaves the stored ones, the next may too.
        fork = held - held % self._groups.stride
        usable = self._find_snapshot(chain, fork, ticket.is_decoder)
        holding = Holding(chain, held, usable, sorted(at for at in {fork, last} if at > usable))
        # Shows the worker where the prompt will be resumable, for routing.
        for position in {usable, *holding.missing} - {0} if ticket.text_bytes else ():
            whole = chain.cut(0, position).join(self._groups.parts(chain, position))
            self._count_in(self._layouts[0], whole, waits=False)
        return holding

    def _look_up(self, request: Any, ticket: Ticket) -> Holding:
        identity = self._namer.identity(ticket.salt, request.lora_request)
        tokens = request.prompt_token_ids
        chain = self._namer.chain(ticket.api_key, identity, tokens, request.mm_features)
        if self._groups.has_snapshots:
            named = len(chain.prefixes) * self._groups.block_tokens
            shared = max(len(tokens) - CLOSING_TOKENS * ticket.is_prefix, 1)
            # Blocks past the last snapshot would be of no use.
            last = self._groups.last_snapshot(min(shared, named + 1))
            return self._with_snapshots(chain.cut(0, last), ticket)
        held = self._count(chain, ticket.is_decoder)
        return Holding(chain, held, held)

    def _answer(self, answer: Future[Holding], request: Any, ticket: Ticket) -> None:
        if answer.set_running_or_notify_cancel():
            try:
                answer.set_result(self._look_up(request, ticket))
            except Exception as error:
                answer.set_exception(error)

    def start(self, request: Any, ticket: Ticket) -> Lookup | None:
        """None for a request that does without."""
        # Embeddings have no token ids, and a streamed prompt is rewritten as it grows.
        if not ticket.api_key or request.prompt_embeds is not None or request.resumable:
            return None
        task = (Future[Holding](), request, ticket)
        if ticket.is_decoder:
            # The worker bounds both the wait and the number of its requests.
            threading.Thread(None, self._answer, "kvyard-split", task, daemon=True).start()
            return Lookup(task[0], time.monotonic() + MAX_WAIT_MS / 1000)
        if self._cache.is_resting():
            return None
        self._lookers.submit(self._answer, *task)
        return Lookup(task[0], time.monotonic() + self._timeout)

    def close(self) -> None:
        self._lookers.shutdown(wait=False, cancel_futures=True)
