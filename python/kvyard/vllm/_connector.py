"""vLLM's hooks, which it passes on to the scheduler's half or to a worker's."""

import logging
import os
from dataclasses import dataclass, fields
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorRole,
    KVConnectorTransferResults,
    SupportsHMA,
)

from kvyard._vllm_plugin import announce, is_managed
from kvyard.vllm._cache import Cache
from kvyard.vllm._groups import Groups
from kvyard.vllm._identity import Namer
from kvyard.vllm._lookups import Lookups
from kvyard.vllm._messages import Layout, Orders, Results, Unsupported
from kvyard.vllm._pages import Pages
from kvyard.vllm._report import Report
from kvyard.vllm._scheduler import Scheduler
from kvyard.vllm._ticket import Ticket, read_ticket
from kvyard.vllm._worker import Worker

_logger = logging.getLogger("vllm.kvyard")


@dataclass
class _Options:
    """kv_connector_extra_config. vLLM logs it, so the API key is not among them."""

    url: str | None = None
    timeout: float = 3
    model_revision: str | None = None


def _read_options(given: dict[str, Any]) -> _Options:
    known = [field.name for field in fields(_Options)]
    if unknown := given.keys() - known:
        raise ValueError(f"kvyard has no option {min(unknown)!r}; it has {', '.join(known)}")
    return _Options(**given)


def _uses_paged_kernel() -> bool:
    value = os.environ.get("KVYARD_PAGED_KERNEL", "").strip()
    if value not in ("", "0", "1"):
        raise ValueError(f"KVYARD_PAGED_KERNEL must be 0 or 1, not {value!r}")
    return value == "1"


def _cause(error: Exception) -> str:
    if isinstance(error, Unsupported):
        return str(error)
    _logger.exception("kvyard: the connector cannot start")
    return repr(error)


class KvyardConnector(KVConnectorBase_V1, SupportsHMA):
    """Wrong options stop vLLM's start. For a model that it cannot serve, it stands aside."""

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        transfer = vllm_config.kv_transfer_config
        if transfer.kv_role != "kv_both":
            raise ValueError(f"kvyard needs kv_role 'kv_both', not {transfer.kv_role!r}")
        # By default a block that is evicted before its load fails the request. The scheduler
        # reads this after it has made its connector.
        transfer.kv_load_failure_policy = "recompute"
        self._options = _read_options(transfer.kv_connector_extra_config)
        self._paged = _uses_paged_kernel()
        self._api_key = os.environ.get("KVYARD_API_KEY", "").strip()
        if role is KVConnectorRole.SCHEDULER and not (is_managed() or self._api_key):
            raise ValueError("kvyard needs a tenant's key in KVYARD_API_KEY")
        self._cache = Cache(self._options.url, self._options.timeout)
        self._layout = Layout(refusal="the model has no KV cache")
        self._settled = False
        self._scheduler: Scheduler | None = None
        self._worker: Worker | None = None

    @property
    def requires_kv_delivery(self) -> bool:
        return False

    def shutdown(self) -> None:
        for half in (self._scheduler, self._worker):
            if half:
                half.close()

    # In each of vLLM's workers.

    def register_kv_caches(self, kv_caches: dict[str, Any]) -> None:
        try:
            pages = Pages(self._vllm_config, self._kv_cache_config, kv_caches, self._paged)
            self._worker, self._layout = Worker(self._cache, pages), pages.layout
        except Exception as error:
            self._layout = Layout(refusal=_cause(error))

    def get_handshake_metadata(self) -> Layout:
        return self._layout

    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None:
        if self._worker:
            self._worker.start_step(self._get_connector_metadata())

    def wait_for_layer_load(self, layer_name: str) -> None:
        """No step depends on a transfer that is under way."""

    def save_kv_layer(self, *arguments: Any, **options: Any) -> None:
        """Blocks are saved whole."""

    def wait_for_save(self) -> None:
        if self._worker:
            self._worker.start_saves()

    def get_transfer_results(self, finished_req_ids: set[str]) -> Any:
        ended, failed = self._worker.take_loads() if self._worker else (set(), set())
        return KVConnectorTransferResults(finished_recving=ended, failed_recving=failed)

    def build_connector_worker_meta(self) -> Results | None:
        return self._worker.take_results() if self._worker else None

    # In vLLM's scheduler.

    def _make_scheduler(self, ranks: list[Layout]) -> Scheduler:
        for layout in ranks:
            if layout.refusal:
                raise Unsupported(layout.refusal)
        manager = self._kv_cache_manager
        groups = Groups(self._vllm_config, self._kv_cache_config, manager)
        namer = Namer(self._vllm_config, groups.block_tokens, self._options.model_revision)
        # Ranks that hold the same KV have one layout.
        layouts = list(dict.fromkeys(ranks))
        groups.check_sizes(layouts)
        lookups = Lookups(self._cache, namer, groups, layouts, self._options.timeout)
        report = Report(self._vllm_config, namer.identity(None, None), groups, layouts)
        return Scheduler(manager, len(ranks), groups, namer, lookups, report)

    def set_xfer_handshake_metadata_pp_aware(self, metadata: dict[Any, Layout]) -> None:
        # vLLM repeats the handshake when it wakes up, perhaps with other weights.
        if self._settled:
            return
        self._settled = True
        try:
            self._scheduler = self._make_scheduler([metadata[rank] for rank in sorted(metadata)])
        except Exception as error:
            announce(_cause(error))
        else:
            announce(None)

    def on_new_request(self, request: Any) -> None:
        ticket = Ticket(self._api_key, request.cache_salt)
        if is_managed():
            # Left in place, the grant would go out in KV events.
            ticket, request.session_id = read_ticket(request.session_id), None
        if self._scheduler:
            self._scheduler.admit(request, ticket)

    def get_num_new_matched_tokens(
        self, request: Any, num_computed_tokens: int
    ) -> tuple[int | None, bool]:
        tokens = self._scheduler.offer(request, num_computed_tokens) if self._scheduler else 0
        return tokens, bool(tokens)

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        if self._scheduler and num_external_tokens:
            self._scheduler.load(request, blocks.blocks, num_external_tokens)

    def build_connector_meta(self, scheduler_output: Any) -> Orders:
        if not self._scheduler:
            return Orders()
        states = scheduler_output.kv_connector_block_state.boundary_state_offloads
        return self._scheduler.step(scheduler_output.num_scheduled_tokens, states)

    def update_connector_output(self, connector_output: Any) -> None:
        if self._scheduler and (results := connector_output.kv_connector_worker_meta):
            self._scheduler.note_results(results)

    def request_finished_all_groups(
        self, request: Any, block_ids: tuple[list[int], ...]
    ) -> tuple[bool, None]:
        """A save holds its own references to its blocks, so vLLM need not keep the request's."""
        if self._scheduler:
            self._scheduler.finish(request)
        return False, None

    def has_pending_block_frees(self) -> bool:
        return bool(self._scheduler and self._scheduler.is_saving())

    def has_pending_push_work(self) -> bool:
        """Keeps an idle vLLM stepping, since only a step tells that a save has ended."""
        return self.has_pending_block_frees()

    def reset_cache(self) -> bool:
        """vLLM asks for this when the weights have changed, which their files would not show."""
        self._settled = True
        if self._scheduler:
            cause = "vLLM reset its caches, so its weights may have changed"
            self._scheduler.retire(cause)
            announce(cause)
        return True
