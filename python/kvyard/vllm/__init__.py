"""A vLLM v1 KV connector that keeps blocks in kvyard."""

from kvyard._vllm_plugin import version_refusal

# Under another vLLM, even the connector's imports may fail.
if version_refusal():
    from kvyard.vllm._bystander import Bystander as KvyardConnector
else:
    from kvyard.vllm._connector import KvyardConnector  # type: ignore[assignment]

__all__ = ["KvyardConnector"]
