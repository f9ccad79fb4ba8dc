"""Turns the connector on in a vLLM that a kvyard worker has started. Elsewhere it does nothing."""

import copy
import functools
import os
import re
import sys
import time
from typing import Any

# vLLM loads plugins before weights, so a file that is older than this is the one that it read.
STARTED = time.time()
# vLLM's connector interface changes with most releases. tests/engines checks both ends.
OLDEST_VLLM, NEWEST_VLLM = (0, 32), (0, 36)


def version_refusal() -> str | None:
    from vllm import __version__

    numbers = re.match(r"(\d+)\.(\d+)", __version__)
    if numbers and OLDEST_VLLM <= (int(numbers[1]), int(numbers[2])) <= NEWEST_VLLM:
        return None
    oldest, newest = (".".join(map(str, each)) for each in (OLDEST_VLLM, NEWEST_VLLM))
    return f"this kvyard supports vLLM {oldest} to {newest}, and this is vLLM {__version__}"


def is_managed() -> bool:
    return os.environ.get("KVYARD_CONNECTOR") == "1"


def announce(refusal: str | None) -> None:
    """The worker reads this line, so it must not depend on vLLM's logging settings."""
    verdict = "on" if refusal is None else "off: " + " ".join(refusal.split())
    print(f"kvyard connector: {verdict}", file=sys.stderr, flush=True)


def _with_connector(create: Any, arguments: Any, *rest: Any, **options: Any) -> Any:
    """The engine's configuration with the connector in it, or None where it cannot be."""
    from vllm.config import KVTransferConfig

    wants_caching = arguments.enable_prefix_caching is not False
    arguments = copy.copy(arguments)
    arguments.kv_transfer_config = KVTransferConfig(
        kv_connector="KvyardConnector", kv_connector_module_path="kvyard.vllm", kv_role="kv_both"
    )
    config = create(arguments, *rest, **options)
    model = config.model_config
    if model.is_encoder_decoder:
        announce("an encoder-decoder model cannot share blocks")
        return None
    if model.runner_type != "generate":
        announce("the model does not generate text")
        return None
    if wants_caching and not config.cache_config.enable_prefix_caching:
        announce("vLLM has turned prefix caching off for this model or backend")
        return None
    return config


def register() -> None:
    if "KVYARD_CONNECTOR" not in os.environ:
        return
    if refusal := version_refusal():
        announce(refusal)
        return
    from vllm.engine.arg_utils import EngineArgs

    # vLLM has no hook for a default connector.
    create = EngineArgs.create_engine_config

    @functools.wraps(create)
    def create_engine_config(arguments: Any, *rest: Any, **options: Any) -> Any:
        own = arguments.kv_transfer_config
        if not is_managed():
            announce(f"KVYARD_CONNECTOR is {os.environ['KVYARD_CONNECTOR']!r} and not '1'")
        elif own is not None or arguments.kv_offloading_size is not None:
            if getattr(own, "kv_connector", None) != "KvyardConnector":
                announce("the command has its own --kv-transfer-config or --kv-offloading-size")
        else:
            try:
                if config := _with_connector(create, arguments, *rest, **options):
                    return config
            except Exception as error:
                # If the fault is not the connector's, it is raised again below.
                announce(f"this vLLM or its options do not allow it: {error!r}")
        return create(arguments, *rest, **options)

    EngineArgs.create_engine_config = create_engine_config
