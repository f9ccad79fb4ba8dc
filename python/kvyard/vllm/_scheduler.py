"""The half that runs in vLLM's scheduler: it decides what to load and save, and never waits.

A request is looked up on arrival. Its blocks are loaded before it first runs, and vLLM offers
them to no other request until they are whole. The prompt's blocks are saved after each step that
computes some, and the answer's when the request ends.
"""

import itertools
import logging
import time
from dataclasses import dataclass, field
from typing import Any

from vllm.v1.request import RequestStatus

from kvyard.vllm._groups import Groups, States, Tables
from kvyard.vllm._identity import Namer
from kvyard.vllm._lookups import Holding, Lookup, Lookups
from kvyard.vllm._messages import Orders, Results, Segment, Transfer, Unsupported
from kvyard.vllm._report import Report
from kvyard.vllm._ticket import Ticket

# Saves that have not ended hold at most one in this many of vLLM's pages.
BACKLOG_SHARE = 4

logger = logging.getLogger("vllm.kvyard")


@dataclass(repr=False)
class _Progress:
    request: Any
    ticket: Ticket
    lookup: Lookup | None
    holding: Holding | None = None  # None for a request that does without
    offered: range = range(0)  # the blocks that vLLM was last told it could load
    can_save: bool = True


@dataclass(repr=False)
class _Pending:
    """A transfer that some rank has yet to end."""

    progress: _Progress
    count: int
    pins: list[Any] | None  # None for a load
    moved: list[int] = field(default_factory=list)  # by each rank that has ended it


class Scheduler:
    def __init__(
        self,
        manager: Any,
        ranks: int,
        groups: Groups,
        namer: Namer,
        lookups: Lookups,
        report: Report,
    ) -> None:
        self._manager, self._pool, self._ranks = manager, manager.block_pool, ranks
        self._groups, self._namer, self._lookups, self._report = groups, namer, lookups, report
        self._requests: dict[str, _Progress] = {}
        self._orders = Orders()
        self._numbers = itertools.count()
        self._pending: dict[int, _Pending] = {}
        self._saves = 0
        self._room = self._pool.num_gpu_blocks // BACKLOG_SHARE  # pages
        self._warned: set[str] = set()
        self._retired = False

    def _warn_once(self, message: str, error: BaseException | None = None) -> None:
        if message not in self._warned:
            self._warned.add(message)
            logger.warning("kvyard: %s", message, exc_info=error)

    def _order(self, progress: _Progress, segments: list[Segment], pins: Any) -> Transfer:
        transfer = Transfer(next(self._numbers), progress.request.request_id, segments)
        self._pending[transfer.number] = _Pending(progress, transfer.count, pins)
        return transfer

    # Lookups and loads.

    def admit(self, request: Any, ticket: Ticket) -> None:
        lookup = None if self._retired else self._lookups.start(request, ticket)
        self._requests[request.request_id] = _Progress(request, ticket, lookup)
        self._report.admit(request, ticket.text_bytes)

    def _settle(self, progress: _Progress) -> bool:
        """Takes the lookup's answer. False while there is still time for one."""
        if progress.lookup is None:
            return True
        answer = progress.lookup.answer
        if not answer.done() and time.monotonic() < progress.lookup.deadline:
            return False
        progress.lookup = None
        if not answer.done():
            answer.cancel()
        elif (error := answer.exception()) is None:
            progress.holding = answer.result()
        else:
            cause = None if isinstance(error, Unsupported) else error
            self._warn_once(f"a request goes without shared blocks: {error}", cause)
        return True

    def _ask_for_snapshot(self, request: Any, holding: Holding, reached: int) -> None:
        """Has vLLM end a step at the next snapshot, and keep the recurrent state there.

        At the prompt's last block it does so unasked.
        """
        size = self._groups.block_tokens
        ahead = [at for at in holding.missing if reached < at < (request.num_tokens - 1) // size]
        if ahead:
            request.shared_prefix_boundary = ahead[0] * size

    def offer(self, request: Any, computed_tokens: int) -> int | None:
        """How many more tokens can be loaded, or None to be asked again."""
        progress = self._requests.get(request.request_id)
        if progress is None or self._retired:
            return 0
        size = self._groups.block_tokens
        # Blocks hold no logits, so the last token is always computed.
        known, most = computed_tokens // size, (request.num_tokens - 1) // size
        if not self._settle(progress):
            # vLLM's own prefix cache may have all that a prefiller could send.
            return 0 if progress.ticket.is_decoder and known == most else None
        if (holding := progress.holding) is None:
            return 0
        self._ask_for_snapshot(request, holding, known)
        progress.offered = range(known, min(holding.usable, most))
        return len(progress.offered) * size

    def load(self, request: Any, tables: Tables, tokens: int) -> None:
        progress = self._requests[request.request_id]
        assert progress.holding
        chain, start = progress.holding.chain, progress.offered.start
        # vLLM may take less than it was offered.
        end = start - (-tokens // self._groups.block_tokens)
        segments = [self._groups.blocks(chain, tables, start, end)]
        if self._groups.has_snapshots:
            if tokens == len(progress.offered) * self._groups.block_tokens:
                segments += self._groups.snapshot(chain, tables, end, known=start)
            else:
                segments = []  # which fails
        self._orders.loads.append(self._order(progress, segments, None))

    def _note_failed_load(self, progress: _Progress, moved: int) -> None:
        """vLLM drops all that was loaded. What the store seems to lack is saved anew."""
        holding, offered = progress.holding, progress.offered
        assert holding
        logger.warning("kvyard: a load broke off after %d blocks; vLLM computes the prompt", moved)
        holding.usable = 0
        if moved < len(offered):
            holding.held = offered.start + moved
        if self._groups.has_snapshots:
            holding.missing = sorted({offered.stop, *holding.missing})

    # Saves.

    def _save(self, progress: _Progress, segments: list[Segment]) -> None:
        ids = (id for each in segments for pages in each.pages.values() for id in pages)
        pins = [self._pool.blocks[id] for id in ids]
        self._pool.touch(pins)
        self._room -= len(pins)
        self._saves += 1
        self._orders.saves.append(self._order(progress, segments, pins))

    def _save_blocks(self, progress: _Progress, tables: Tables, end: int, bounded: bool) -> None:
        """What the backlog has no room for is left to a later step."""
        holding = progress.holding
        assert holding
        end = min(end, len(holding.chain.prefixes))
        if bounded and self._groups.pages_per_block:
            end = min(end, holding.held + self._room // self._groups.pages_per_block)
        if end > holding.held:
            self._save(progress, [self._groups.blocks(holding.chain, tables, holding.held, end)])
            holding.held = end

    def _can_save(self, progress: _Progress) -> bool:
        request = progress.request
        is_sound = request.status != RequestStatus.FINISHED_ERROR and not request.num_nans_in_logits
        return bool(progress.holding and progress.can_save and is_sound and not self._retired)

    def _save_step(self, progress: _Progress, tokens: int, states: States) -> None:
        request, holding = progress.request, progress.holding
        assert holding
        tables = self._manager.get_blocks(request.request_id).blocks
        tables = self._groups.with_states(tables, states)
        reached = request.num_computed_tokens + tokens
        # Such a step waits for its saves, so they leave no backlog.
        is_last = progress.ticket.is_prefiller and reached >= request.num_prompt_tokens
        self._orders.awaits_saves |= is_last
        end = reached // self._groups.block_tokens
        self._save_blocks(progress, tables, end, bounded=not is_last)
        for position in [at for at in holding.missing if at <= end]:
            # A snapshot is larger than the whole backlog where vLLM's cache is small.
            has_room = self._room > 0 or progress.ticket.is_prefiller
            if has_room and self._groups.holds_snapshot(tables, position):
                self._save(progress, self._groups.snapshot(holding.chain, tables, position))
                holding.missing.remove(position)
        self._ask_for_snapshot(request, holding, end)

    def _save_rest(self, progress: _Progress) -> None:
        request, holding, size = progress.request, progress.holding, self._groups.block_tokens
        assert holding
        # vLLM counts a step's tokens as computed before they are. It does so with a load's too,
        # but those are held.
        computed = request.num_computed_tokens - request.num_in_flight_tokens
        end = min(computed, request.num_tokens - 1) // size
        if end <= holding.held:
            return
        if not self._groups.has_snapshots:
            tokens, known = request.all_token_ids[: end * size], holding.chain
            media = request.mm_features
            holding.chain = self._namer.chain(known.api_key, known.identity, tokens, media)
        self._save_blocks(progress, self._manager.get_blocks(request.request_id).blocks, end, True)
        if holding.held < min(end, len(holding.chain.prefixes)):
            self._warn_once("saves have fallen behind, so some blocks are not shared")

    def is_saving(self) -> bool:
        return self._saves > 0

    # Steps.

    def _count_backlog(self) -> int:
        """Prompt tokens that are yet to be computed here."""
        tokens = 0
        for progress in self._requests.values():
            request, holding = progress.request, progress.holding
            if not (progress.ticket.is_decoder and progress.lookup):
                usable = holding.usable * self._groups.block_tokens if holding else 0
                done = request.num_computed_tokens - request.num_in_flight_tokens
                tokens += max(request.num_prompt_tokens - max(done, usable), 0)
        return tokens

    def step(self, scheduled: dict[str, int], states: dict[str, States]) -> Orders:
        """Called before vLLM counts the scheduled tokens of each request as computed."""
        for request_id, tokens in scheduled.items():
            progress = self._requests[request_id]
            request = progress.request
            if request.num_computed_tokens < request.num_prompt_tokens and self._can_save(progress):
                self._save_step(progress, tokens, states.get(request_id, ()))
        self._report.step(scheduled, self._count_backlog)
        orders, self._orders = self._orders, Orders()
        return orders

    def note_results(self, results: Results) -> None:
        for number, moved in results.moved:
            pending = self._pending[number]
            pending.moved.append(moved)
            if len(pending.moved) < self._ranks:
                continue
            del self._pending[number]
            is_whole = 0 < pending.count == min(pending.moved)
            if pending.pins is not None:
                # vLLM evicts in the order of freeing, and a chain should lose its end first.
                self._pool.free_blocks(reversed(pending.pins))
                self._room += len(pending.pins)
                self._saves -= 1
                pending.progress.can_save &= is_whole
            elif not is_whole:
                self._note_failed_load(pending.progress, min(pending.moved))

    def finish(self, request: Any) -> None:
        progress = self._requests.pop(request.request_id, None)
        if progress is None:
            return
        if progress.lookup:
            progress.lookup.answer.cancel()
        if self._can_save(progress):
            self._save_rest(progress)
        self._report.finish(request)

    def retire(self, cause: str) -> None:
        """Starts no more transfers, for good."""
        self._retired = True
        self._report.retire(cause)

    def close(self) -> None:
        self._lookups.close()
