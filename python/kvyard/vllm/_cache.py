"""The connector's calls, which leave a worker alone for a while once it has failed to answer."""

import logging
import time
from collections.abc import Callable
from typing import Any

from kvyard import Client, Result, Status
from kvyard._library import MAX_WAIT_MS
from kvyard.vllm._messages import Run

REST_SECONDS = 5
WARNING_SECONDS = 60
UNANSWERED = {Status.MISS_UNAVAILABLE, Status.MISS_TIMEOUT, Status.UNKNOWN}
USUAL = {Status.OK, Status.MISS_ABSENT, Status.MISS_NOT_COMMITTED, Status.MISS_EVICTING}

logger = logging.getLogger("vllm.kvyard")


class Cache:
    def __init__(self, url: str | None, timeout: float) -> None:
        self._client = Client(url, timeout=timeout)
        self._waiting_client = Client(url, timeout=MAX_WAIT_MS / 1000)
        self._rest_end = 0.0
        self._quiet_until: dict[Status, float] = {}

    def is_resting(self) -> bool:
        return time.monotonic() < self._rest_end

    def _call(
        self, call: Callable[..., Result], run: Run, *buffers: Any, **options: Any
    ) -> tuple[int, ...]:
        if self.is_resting():
            return ()
        result = call(run.identity, run.prefixes, *buffers, **options)
        now = time.monotonic()
        if result.status in UNANSWERED and not result.count:
            self._rest_end = now + REST_SECONDS
        if result.status not in USUAL and now >= self._quiet_until.get(result.status, 0):
            self._quiet_until[result.status] = now + WARNING_SECONDS
            logger.warning(
                "kvyard: a %s ended in %s; going on without those blocks",
                call.__name__,
                f"{result.status.name} {result.detail}".strip(),
            )
        return result.sizes

    def lookup(self, run: Run, api_key: str, waits: bool) -> int:
        """waits is for a decoder: the worker answers as a prefiller's blocks come."""
        if waits:
            return self._waiting_client.lookup(run.identity, run.prefixes, api_key=api_key).count
        return len(self._call(self._client.lookup, run, api_key=api_key))

    def get(self, run: Run, rows: Any, api_key: str) -> tuple[int, ...]:
        return self._call(self._client.get, run, rows, api_key=api_key)

    def put(self, run: Run, rows: Any, api_key: str) -> int:
        return len(self._call(self._client.put, run, rows, parent=run.parent, api_key=api_key))
