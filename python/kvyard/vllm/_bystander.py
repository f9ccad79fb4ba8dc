"""Takes the connector's place in a vLLM whose version it does not know."""

from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorMetadata,
    KVConnectorRole,
    SupportsHMA,
)

from kvyard._vllm_plugin import announce, version_refusal


class Bystander(KVConnectorBase_V1, SupportsHMA):
    """It claims SupportsHMA so that vLLM keeps the allocator that suits the model."""

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any = None) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        if role is KVConnectorRole.SCHEDULER:
            announce(version_refusal())

    def _ignore(self, *arguments: Any, **options: Any) -> None:
        pass

    start_load_kv = wait_for_layer_load = save_kv_layer = wait_for_save = _ignore
    update_state_after_alloc = _ignore

    def get_num_new_matched_tokens(self, *arguments: Any, **options: Any) -> tuple[int, bool]:
        return 0, False

    def build_connector_meta(self, *arguments: Any, **options: Any) -> Any:
        return KVConnectorMetadata()

    def request_finished_all_groups(self, *arguments: Any, **options: Any) -> tuple[bool, None]:
        return False, None
