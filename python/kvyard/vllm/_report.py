"""Measures vLLM's speed, and tells the worker that started it: for routing and split prefill."""

import json
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass
from typing import Any

from kvyard import Identity
from kvyard.vllm._groups import Groups
from kvyard.vllm._messages import Layout
from kvyard.vllm._sources import digest

PERIOD_SECONDS = 0.25
# A shorter prefill or answer mostly measures the fixed cost of a step.
MIN_PREFILL_TOKENS = 96
MIN_ANSWER_TOKENS = 8
MIN_TEXT_BYTES = 64
MEMORY = 0.8  # the weight that earlier samples keep with each new one


@dataclass
class _Ratio:
    above: float = 0
    below: float = 0

    def add(self, above: float, below: float) -> None:
        self.above, self.below = self.above * MEMORY + above, self.below * MEMORY + below

    def read(self) -> float:
        return self.above / self.below if self.below else 0


def _prompt_in_flight(request: Any) -> int:
    scheduled = request.num_computed_tokens
    done = scheduled - request.num_in_flight_tokens
    return int(max(min(scheduled, request.num_prompt_tokens) - max(done, 0), 0))


class Report:
    def __init__(
        self, vllm: Any, identity: Identity, groups: Groups, layouts: list[Layout]
    ) -> None:
        steps = vllm.scheduler_config
        # Marks the lines, since vLLM's output may quote a prompt. A worker of 0.1.0 gives none.
        self._mark = os.environ.get("KVYARD_REPORT_MARK")
        name = digest(astuple(identity), [astuple(layout) for layout in layouts])
        self._setup: dict[str, object] = {
            "layout": int(name[:8], 16) or 1,
            "block_tokens": groups.block_tokens,
            "block_bytes": sum(map(groups.block_bytes, layouts)),
            "chunk_tokens": min(
                steps.long_prefill_token_threshold or math.inf, steps.max_num_batched_tokens
            ),
            "snapshots": groups.has_snapshots,
            "snapshot_bytes": sum(map(groups.snapshot_bytes, layouts)),
        }
        self._prefill, self._decode, self._text, self._requests = (_Ratio() for _ in range(4))
        self._waiting: dict[str, Any] = {}  # requests that have not run
        self._prefilling: dict[str, Any] = {}
        self._began: dict[str, float] = {}
        self._answering_since: dict[str, float] = {}
        self._in_flight = 0  # prompt tokens, after the last step was scheduled
        self._busy_seconds = 0.0  # since a prefill last advanced
        self._stepped = self._sent = time.monotonic()
        self._send(0)

    def _send(self, backlog_tokens: int) -> None:
        if not self._mark:
            return
        report = self._setup | {
            "prefill_tokens_per_second": self._prefill.read(),
            "decode_tokens_per_second": self._decode.read(),
            "tokens_per_byte": self._text.read(),
            "request_ms": self._requests.read() * 1000,
            "backlog_tokens": backlog_tokens,
        }
        # In one write, which another process's cannot cut.
        with suppress(OSError):
            os.write(2, f"{self._mark}{json.dumps(report)}\n".encode())

    def admit(self, request: Any, text_bytes: int) -> None:
        self._waiting[request.request_id] = request
        if text_bytes >= MIN_TEXT_BYTES and not request.mm_features:
            self._text.add(request.num_prompt_tokens, text_bytes)

    def _time_prefill(self, now: float) -> bool:
        """Steps may overlap, so it counts the time in which any prompt token was in flight."""
        in_flight = sum(map(_prompt_in_flight, self._prefilling.values()))
        done, self._in_flight = self._in_flight - in_flight, in_flight
        if done or in_flight:
            self._busy_seconds += now - self._stepped
        self._stepped = now
        if done >= MIN_PREFILL_TOKENS:
            self._prefill.add(done, self._busy_seconds)
        if done:
            self._busy_seconds = 0
        return done >= MIN_PREFILL_TOKENS

    def step(self, scheduled: dict[str, int], count_backlog: Callable[[], int]) -> None:
        now = time.monotonic()
        has_news = self._time_prefill(now)
        for request_id in scheduled.keys() & self._waiting.keys() if self._waiting else ():
            self._prefilling[request_id] = self._waiting.pop(request_id)
            self._began[request_id] = now
        for request_id, request in list(self._prefilling.items()):
            if request.num_output_tokens or request.is_finished():
                del self._prefilling[request_id]
                if not request.is_finished():
                    self._answering_since[request_id] = now
            else:
                left = max(request.num_prompt_tokens - request.num_computed_tokens, 0)
                self._in_flight += min(scheduled.get(request_id, 0), left)
        if self._mark and (has_news or now - self._sent >= PERIOD_SECONDS):
            self._sent = now
            self._send(count_backlog())

    def finish(self, request: Any) -> None:
        now, request_id = time.monotonic(), request.request_id
        self._waiting.pop(request_id, None)
        if unfinished := _prompt_in_flight(request) if request_id in self._prefilling else 0:
            del self._prefilling[request_id]
            self._in_flight -= unfinished
        if began := self._began.pop(request_id, None):
            self._requests.add(now - began, 1)
        since = self._answering_since.pop(request_id, None)
        if since and request.num_output_tokens >= MIN_ANSWER_TOKENS:
            self._decode.add(request.num_output_tokens - 1, now - since)
        self._sent = 0  # a step follows, and may be the last for long

    def retire(self, cause: str) -> None:
        self._setup |= {"layout": 0, "snapshots": False, "no_reuse": cause}
        self._send(0)
