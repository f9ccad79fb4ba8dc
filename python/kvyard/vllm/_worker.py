"""The half that runs beside the model: it copies blocks in and out, off the model's thread."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import torch

from kvyard._library import HAS_CUDA
from kvyard.vllm._cache import Cache
from kvyard.vllm._messages import Orders, Results, Run, Transfer
from kvyard.vllm._pages import Pages, Selection

BATCH_BYTES = 32 << 20
LOADERS = 2

logger = logging.getLogger("vllm.kvyard")

_Move = Callable[[Run, Selection, str], int]


class Worker:
    def __init__(self, cache: Cache, pages: Pages) -> None:
        self._cache, self._pages = cache, pages
        self._on_cuda = pages.device.type == "cuda"
        # Where libkvyard reads and writes.
        self._staging = pages.device if self._on_cuda and HAS_CUDA else "cpu"
        self._stream = torch.cuda.Stream(pages.device) if self._on_cuda else None
        # vLLM's cache bounds the queue of loads, and the scheduler's half that of saves.
        self._loaders = ThreadPoolExecutor(LOADERS, "kvyard-load", self._select_device)
        self._saver = ThreadPoolExecutor(1, "kvyard-save", self._select_device)
        self._loads: list[tuple[Transfer, Future[int]]] = []
        self._saves: list[tuple[Transfer, Future[int]]] = []
        self._due = Orders()
        self._results = Results()

    def _select_device(self) -> None:
        """A new thread is on GPU 0, where its first CUDA call would make a context."""
        if self._on_cuda:
            torch.cuda.set_device(self._pages.device)

    def _get(self, run: Run, selection: Selection, api_key: str) -> int:
        if paged := selection.for_kernel():
            return len(self._cache.get(run, paged, api_key))
        rows = selection.rows(self._staging)
        sizes = self._cache.get(run, rows.unbind(), api_key)
        # A shorter payload would leave the rest of its row unwritten.
        count = [*(size == rows[0].nbytes for size in sizes), False].index(False)
        if count:
            selection.cut(0, count).scatter(rows[:count])
        return count

    def _put(self, run: Run, selection: Selection, api_key: str) -> int:
        source = selection.for_kernel() or selection.gather().to(self._staging).unbind()
        return self._cache.put(run, source, api_key)

    def _move(self, move: _Move, transfer: Transfer) -> int:
        done = 0
        for segment in (each for each in transfer.segments if each.chain.prefixes):
            selection = self._pages.select(segment)
            batch = max(1, BATCH_BYTES // selection.block_bytes)
            for run in segment.chain.runs(self._pages.layout, batch):
                part = selection.cut(run.start, run.start + len(run.prefixes))
                count = move(run, part, segment.chain.api_key)
                done += count
                if count < len(run.prefixes):
                    return done
        return done

    def _perform(self, move: _Move, transfer: Transfer, mark: Any) -> int:
        """Returns how many leading blocks were moved."""
        try:
            if self._stream is None:
                return self._move(move, transfer)
            mark.synchronize()
            with torch.cuda.stream(self._stream):
                try:
                    return self._move(move, transfer)
                finally:
                    self._stream.synchronize()
        except Exception:
            logger.exception("kvyard: a transfer failed")
            return 0

    def _submit(
        self, pool: ThreadPoolExecutor, move: _Move, transfers: list[Transfer]
    ) -> list[tuple[Transfer, Future[int]]]:
        # What the model has queued may still write to these pages.
        mark = torch.cuda.current_stream().record_event() if transfers and self._on_cuda else None
        return [(each, pool.submit(self._perform, move, each, mark)) for each in transfers]

    def start_step(self, orders: Orders) -> None:
        # Saves that are never started would hold their pages for good.
        self.start_saves()
        self._due = orders
        self._loads += self._submit(self._loaders, self._get, orders.loads)

    def start_saves(self) -> None:
        """After the step's forward pass."""
        orders, self._due = self._due, Orders()
        if not self._pages.saves:
            self._results.moved += [(save.number, save.count) for save in orders.saves]
            return
        self._saves += self._submit(self._saver, self._put, orders.saves)
        if orders.awaits_saves:
            wait([task for _, task in self._saves])

    def _take_ended(self, tasks: list[tuple[Transfer, Future[int]]]) -> list[tuple[Transfer, int]]:
        ended, running = [], []
        for transfer, task in tasks:
            if task.done():
                ended.append((transfer, task.result()))
            else:
                running.append((transfer, task))
        tasks[:] = running
        self._results.moved += [(transfer.number, moved) for transfer, moved in ended]
        return ended

    def take_loads(self) -> tuple[set[str], set[str]]:
        """The requests whose loads have ended, and those of them that failed."""
        ended = self._take_ended(self._loads)
        failed = {load.request_id for load, moved in ended if not 0 < moved == load.count}
        return {load.request_id for load, _ in ended}, failed

    def take_results(self) -> Results | None:
        self._take_ended(self._saves)
        results, self._results = self._results, Results()
        return results if results.moved else None

    def close(self) -> None:
        self._loaders.shutdown(cancel_futures=True)
        self._saver.shutdown(cancel_futures=True)
