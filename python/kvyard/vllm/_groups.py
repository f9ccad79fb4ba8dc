"""Which of vLLM's pages make a block, and which a snapshot.

vLLM keeps a table of pages for each group of alike layers. A block has the pages of every
full-attention group. The other groups keep only a window or a recurrent state, which resumes
nowhere but at the position of a snapshot. Each page of a snapshot is stored as one part.
"""

import math
from collections.abc import Sequence
from typing import Any

from kvyard._library import MAX_BLOCK_BYTES
from kvyard.vllm._messages import Chain, Layout, Segment, Unsupported

# A subclass has rules of its own, so these go by name.
FULL, WINDOW, RECURRENT = "FullAttentionManager", "SlidingWindowManager", "MambaManager"
# Between the positions that a window's snapshot may have. Lookups try them one by one.
SNAPSHOT_STRIDE_TOKENS = 128

Tables = Sequence[Sequence[Any]]  # for each group, a request's KVCacheBlocks
States = Sequence[tuple[int, int, int]]  # that a step keeps: group, page, and the tokens before


def _check(vllm: Any, cache_config: Any, kinds: list[str]) -> None:
    if not vllm.model_config.is_prefix_caching_supported:
        raise Unsupported("vLLM cannot reuse this model's prefixes")
    if unknown := set(kinds) - {FULL, WINDOW, RECURRENT}:
        raise Unsupported(f"kvyard cannot save the layers that vLLM's {min(unknown)} keeps")
    if RECURRENT in kinds and not vllm.cache_config.enable_prefix_caching:
        raise Unsupported("recurrent layers need --enable-prefix-caching")
    if len(cache_config.prefix_cacheable_group_ids) != len(kinds):
        raise Unsupported("vLLM cannot reuse the state of some of the model's layers")
    if set(kinds) != {FULL} and vllm.speculative_config:
        raise Unsupported("speculative decoding rewinds sliding-window and recurrent state")


class Groups:
    """Positions are in blocks from a request's start."""

    def __init__(self, vllm: Any, cache_config: Any, manager: Any) -> None:
        self._pages = manager.block_pool.blocks
        self._managers = list(manager.coordinator.single_type_managers)
        kinds = [type(each).__name__ for each in self._managers]
        _check(vllm, cache_config, kinds)
        self._full = [group for group, kind in enumerate(kinds) if kind == FULL]
        self._stateful = [group for group, kind in enumerate(kinds) if kind != FULL]
        self._recurrent = {group for group, kind in enumerate(kinds) if kind == RECURRENT}
        self.block_tokens: int = math.lcm(*(each.block_size for each in self._managers))
        self.pages_per_block = sum(len(self._span(group, 0, 1)) for group in self._full)
        self.has_snapshots = bool(self._stateful)
        # vLLM chooses where a prompt's last recurrent state is kept: at its last whole block.
        self.stride = 1 if self._recurrent else -(-SNAPSHOT_STRIDE_TOKENS // self.block_tokens)
        self._longest = vllm.model_config.max_model_len // self.block_tokens

    def _span(self, group: int, start: int, end: int) -> range:
        pages = self.block_tokens // self._managers[group].block_size
        return range(start * pages, end * pages)

    def _state(self, group: int, position: int) -> range:
        manager, tokens = self._managers[group], position * self.block_tokens
        first = manager.get_num_skipped_tokens(tokens) // manager.block_size
        return range(first, tokens // manager.block_size)

    def block_bytes(self, layout: Layout) -> int:
        return sum(len(self._span(group, 0, 1)) * layout.page_bytes[group] for group in self._full)

    def snapshot_bytes(self, layout: Layout) -> int:
        """Of the largest."""
        return sum(
            len(self._state(group, self._longest)) * layout.page_bytes[group]
            for group in self._stateful
        )

    def check_sizes(self, layouts: list[Layout]) -> None:
        largest = max(max(self.block_bytes(each), *each.page_bytes) for each in layouts)
        if largest > MAX_BLOCK_BYTES:
            raise Unsupported(f"a block of {largest} bytes is over the limit of {MAX_BLOCK_BYTES}")

    def last_snapshot(self, prompt_tokens: int) -> int:
        """Nothing stored holds logits, so a prompt's last token is always computed."""
        return (prompt_tokens - 1) // self.block_tokens // self.stride * self.stride

    def parts(self, chain: Chain, position: int) -> Chain:
        count = sum(len(self._state(group, position)) for group in self._stateful)
        return chain.branch(position, count)

    def blocks(self, chain: Chain, tables: Tables, start: int, end: int) -> Segment:
        pages = {
            group: [tables[group][index].block_id for index in self._span(group, start, end)]
            for group in self._full
        }
        return Segment(chain.cut(start, end), pages)

    def snapshot(
        self, chain: Chain, tables: Tables, position: int, known: int = 0
    ) -> list[Segment]:
        """Without the pages of the first `known` blocks, which other requests may be reading."""
        parts, segments, end = self.parts(chain, position), [], 0
        for group in self._stateful:
            state = self._state(group, position)
            first = max(state.start, self._span(group, 0, known).stop)
            ids = [page.block_id for page in tables[group][first : state.stop]]
            end += len(state)
            segments.append(Segment(parts.cut(end - len(ids), end), {group: ids}))
        return segments

    def with_states(self, tables: Tables, states: States) -> Tables:
        """vLLM 0.36 keeps a state from the middle of a step in a page that is in no table."""
        rows = list(tables)
        for group, page, tokens in states:
            count, rest = divmod(tokens, self._managers[group].block_size)
            if not rest:
                rows[group] = [*rows[group][: count - 1], self._pages[page], *rows[group][count:]]
        return rows

    def holds_snapshot(self, tables: Tables, position: int) -> bool:
        """Whether the tables have that state, once a step that reaches the position has run."""
        for group in self._stateful:
            for page in (tables[group][index] for index in self._state(group, position)):
                # vLLM's own prefix cache goes by this. Any other recurrent page may change.
                at_rest = page.block_hash_num_tokens == position * self.block_tokens
                if page.is_null or (group in self._recurrent and not at_rest):
                    return False
        return True
