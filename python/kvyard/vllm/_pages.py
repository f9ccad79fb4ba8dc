"""Moves blocks between vLLM's paged KV cache and rows of bytes, whatever its layout."""

import math
import platform
from dataclasses import dataclass, replace
from typing import Any

import torch
import vllm
from vllm.distributed import get_pp_group, get_tp_group
from vllm.distributed.kv_transfer.kv_connector.utils import get_current_attn_backends

from kvyard._buffers import Paged
from kvyard._library import HAS_CUDA, MAX_BLOCK_PAGES
from kvyard.vllm._messages import Layout, Segment, Unsupported
from kvyard.vllm._sources import digest

# Raise the number when a payload's bytes change.
ABI = "kvyard-vllm/1"
WORDS = {8: torch.int64, 4: torch.int32, 2: torch.int16, 1: torch.uint8}
# A subclass may keep something else in its pages. The first two are gone from vLLM 0.35.
SPECS = {"FullAttentionSpec", "SlidingWindowSpec", "AttentionSpec", "MLAAttentionSpec", "MambaSpec"}


def _specs(group: Any) -> dict[str, Any]:
    """Before vLLM 0.35 a group has one spec, which may hold one for each layer."""
    owner = getattr(group, "kv_cache_spec", group)
    return getattr(owner, "kv_cache_specs", None) or dict.fromkeys(group.layer_names, owner)


def _platform(device: Any) -> str:
    if device.type == "cuda":
        return "cuda"
    if device.type != "cpu":
        raise Unsupported(f"kvyard cannot copy from a device of the kind {device.type}")
    # The CPU kernels arrange a page to suit their instruction set.
    return f"{platform.machine()}-amx" if torch.cpu._is_amx_tile_supported() else platform.machine()


def _in_memory_order(layer: Any) -> Any:
    return layer.permute(0, *sorted(range(1, layer.dim()), key=lambda axis: -layer.stride(axis)))


class _Group:
    """Each layer as [page, kernel's page, head, token, content]."""

    def __init__(self, specs: dict[str, Any], caches: dict[str, Any]) -> None:
        # Layers that share their KV are one tensor under several names.
        distinct = {caches[name].data_ptr(): name for name in sorted(caches) if name in specs}
        self.names = sorted(distinct.values())
        self.layers = []
        for name in self.names:
            spec, cache = specs[name], caches[name]
            if type(spec).__name__ not in SPECS:
                raise Unsupported(f"kvyard cannot save the {type(spec).__name__} of layer {name}")
            # A kernel may split each of the scheduler's pages into several.
            layer = cache.view(torch.uint8).unflatten(0, (-1, spec.num_states // cache.size(2)))
            self.layers.append(layer)
        self.page_bytes = sum(layer[0].nbytes for layer in self.layers)


@dataclass(frozen=True)
class Selection:
    """Blocks in vLLM's cache. A payload is each layer's pages of the block in turn."""

    layers: list[tuple[Any, list[int]]]  # each with its pages of all the blocks
    count: int
    word: Any
    paged: bool

    def _widths(self) -> list[int]:
        return [layer[0].numel() * len(ids) // self.count for layer, ids in self.layers]

    @property
    def _width(self) -> int:
        # With no full-attention layer a block has only its name, and a word of zeros.
        return sum(self._widths()) or 1

    @property
    def block_bytes(self) -> int:
        return int(self._width * self.word.itemsize)

    def cut(self, start: int, end: int) -> "Selection":
        layers = [
            (layer, ids[start * len(ids) // self.count : end * len(ids) // self.count])
            for layer, ids in self.layers
        ]
        return replace(self, layers=layers, count=end - start)

    def _indexed(self) -> list[tuple[Any, Any]]:
        tables = {tuple(ids): layer.device for layer, ids in self.layers}
        indices = {ids: torch.tensor(ids, device=device) for ids, device in tables.items()}
        return [(layer, indices[tuple(ids)]) for layer, ids in self.layers]

    def rows(self, device: Any) -> Any:
        return torch.empty((self.count, self._width), dtype=self.word, device=device)

    def gather(self) -> Any:
        parts = [
            layer.index_select(0, ids).reshape(self.count, -1) for layer, ids in self._indexed()
        ]
        return torch.cat(parts, 1) if parts else self.rows("cpu").zero_()

    def scatter(self, rows: Any) -> None:
        if not self.layers:
            return
        parts = rows.to(self.layers[0][0].device).split(self._widths(), 1)
        for (layer, ids), part in zip(self._indexed(), parts, strict=True):
            layer.index_copy_(0, ids, part.reshape(-1, *layer.shape[1:]))

    def as_planes(self) -> Paged | None:
        """The same payloads for libkvyard's kernel, if the layers are alike and have one table."""
        if not self.layers:
            return None
        first, table = self.layers[0]
        alike = all(
            ids == table and layer.shape == first.shape and layer.stride() == first.stride()
            for layer, ids in self.layers
        )
        pages = len(table) // self.count
        if not (alike and first[0].is_contiguous()) or len(self.layers) * pages > MAX_BLOCK_PAGES:
            return None
        return Paged([layer for layer, _ in self.layers], table, pages)

    def for_kernel(self) -> Paged | None:
        return self.as_planes() if self.paged else None


class Pages:
    def __init__(self, config: Any, cache_config: Any, caches: dict[str, Any], paged: bool) -> None:
        """paged arranges payloads as libkvyard's kernel copies them, and uses it on a GPU."""
        groups = [_Group(_specs(group), caches) for group in cache_config.kv_cache_groups]
        layers = [layer for group in groups for layer in group.layers]
        if {each.data_ptr() for each in caches.values()} - {each.data_ptr() for each in layers}:
            raise Unsupported("the model has a cache outside vLLM's groups of layers")
        self.device = layers[0].device
        self._paged = paged and self.device.type == "cuda"
        if self._paged and not HAS_CUDA:
            raise Unsupported("KVYARD_PAGED_KERNEL needs a kvyard that was built with CUDA")
        # Torch copies element by element, so the wider the faster.
        steps = (step for x in layers for step in (*x.stride()[:-1], x.size(-1), x.data_ptr()))
        self._word = WORDS[math.gcd(8, *steps)]
        self._groups = [[layer.view(self._word) for layer in group.layers] for group in groups]

        form: list[Any] = []
        for group, views in zip(groups, self._groups, strict=True):
            form += [group.names, [[*view.shape[1:]] for view in views]]
        if paged:
            form.append("in memory order")
            self._groups = [[_in_memory_order(view) for view in views] for views in self._groups]
        backends = sorted(b.full_cls_name() for b in get_current_attn_backends(config))
        name = digest(cache_config.kv_cache_layout, backends, *form)
        tensor, pipeline = get_tp_group(), get_pp_group()
        # Under MLA, ranks hold the same KV. The first of them saves it, and each loads it.
        copies = cache_config.kv_tp_replicas
        self.saves = tensor.rank_in_group % copies == 0
        self.layout = Layout(
            abi=f"{ABI} {vllm.__version__} {_platform(self.device)} {name}",
            dtype=",".join(sorted({str(cache.dtype) for cache in caches.values()})),
            shard=f"tp {tensor.rank_in_group // copies}/{tensor.world_size // copies} "
            f"pp {pipeline.rank_in_group}/{pipeline.world_size}",
            page_bytes=tuple(group.page_bytes for group in groups),
        )

    def select(self, segment: Segment) -> Selection:
        layers = [
            (layer, ids) for group, ids in segment.pages.items() for layer in self._groups[group]
        ]
        return Selection(layers, len(segment.chain.prefixes), self._word, self._paged)
