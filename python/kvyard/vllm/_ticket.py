"""What a request brings for the connector. src/worker/engines/vllm.c writes it."""

import re
from dataclasses import dataclass

# A worker of 0.1.0 sends the grant alone.
_FORMAT = re.compile(r"(kvg_[0-9a-f]+)(?:;role=([a-z]*);text=([0-9]{1,10}))?")


@dataclass(frozen=True, repr=False)
class Ticket:
    api_key: str = ""  # empty for a request that shares no blocks
    salt: str | None = None
    is_prefiller: bool = False  # its blocks must be stored before its reply ends
    is_decoder: bool = False  # the worker answers its lookups as a prefiller's blocks arrive
    text_bytes: int = 0
    is_prefix: bool = False  # of later requests, which go on otherwise before its last tokens


def read_ticket(session_id: str | None) -> Ticket:
    """The grant stands for the salt too.

    With no grant, vllm_xargs can set the session id, to a key whose owner could plant blocks.
    """
    found = _FORMAT.fullmatch((session_id or "").strip())
    if not found:
        return Ticket()
    grant, role, text_bytes = found.groups()
    return Ticket(
        grant,
        is_prefiller=role in ("prefill", "warm"),
        is_decoder=role == "decode",
        text_bytes=int(text_bytes or 0),
        is_prefix=role == "warm",
    )
