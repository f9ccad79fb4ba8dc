"""Fills a block's identity from vLLM's configuration and a request."""

import hashlib
from bisect import bisect_left
from dataclasses import replace
from pathlib import Path
from typing import Any

from kvyard import Identity, prefixes
from kvyard._library import MAX_CHAIN
from kvyard.vllm._messages import Chain, Unsupported
from kvyard.vllm._sources import Sources, digest

TOKENIZER_FILES = ("*token*", "vocab*", "merges*", "tekken*", "*.model")
# Where the files were and who read them, and what has a field of its own.
NOT_CONFIG = {"_name_or_path", "_commit_hash", "transformers_version", "dtype", "rope_parameters"}
MEDIA_SETTINGS = (
    "mm_processor_kwargs",
    "media_io_kwargs",
    "video_pruning_rate",
    "video_pruning_method",
)


def _without_noise(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        str(name): _without_noise(value) if isinstance(value, dict) else value
        for name, value in settings.items()
        if name not in NOT_CONFIG
    }


def _config(vllm: Any) -> str:
    model, draft = vllm.model_config, vllm.speculative_config
    media = model.multimodal_config
    return digest(
        _without_noise(model.hf_config.to_dict()),
        model.architecture,
        model.model_impl,
        model.get_sliding_window(),
        media and [media.compute_hash(), *(getattr(media, name) for name in MEDIA_SETTINGS)],
        # A draft model's layers are in the blocks too, but cannot change an answer.
        draft and [draft.method, draft.model, draft.revision],
    )


def _rope(model: Any) -> str:
    parameters = getattr(model.hf_text_config, "rope_parameters", None) or {}
    vision = getattr(model.hf_config, "vision_config", None)
    # LongRoPE, for one, picks its frequencies by the longest sequence that is allowed.
    scaled = parameters.get("rope_type", "default") not in ("default", "llama3")
    return digest(
        parameters, getattr(vision, "rope_parameters", None), scaled and model.max_model_len
    )


def _check(vllm: Any) -> None:
    parallel = vllm.parallel_config
    if vllm.load_config.load_format == "dummy" or vllm.weight_transfer_config:
        raise Unsupported("its weights do not come from the model's files")
    if vllm.attention_config.use_non_causal:
        raise Unsupported("a token's KV depends on later tokens")
    # vLLM turns both off where a prefill from the middle of a prompt would give other tokens.
    if not (
        vllm.cache_config.enable_prefix_caching or vllm.scheduler_config.enable_chunked_prefill
    ):
        raise Unsupported("with neither prefix caching nor chunked prefill, vLLM resumes no prompt")
    if parallel.decode_context_parallel_size * parallel.prefill_context_parallel_size > 1:
        raise Unsupported("context parallelism spreads a block's tokens over ranks")


class Namer:
    def __init__(self, vllm: Any, block_tokens: int, revision: str | None) -> None:
        """revision, if given, stands for the weights and the tokenizer."""
        _check(vllm)
        model = vllm.model_config
        self._block_tokens = block_tokens
        self._lora = vllm.lora_config
        self._sources = Sources(vllm.load_config.download_dir)
        self._adapters: dict[int, str] = {}
        # With both of its caches off, vLLM numbers images in place of hashing them.
        media = model.multimodal_config
        self._hashes_media = vllm.cache_config.enable_prefix_caching or bool(
            media and media.mm_processor_cache_gb
        )
        if revision:
            weights = tokenizer = f"given:{revision}"
        elif model.model_weights:
            raise Unsupported("weights in object storage need the option model_revision")
        else:
            weights = self._sources.name(model.model, model.revision)
            tokenizer = self._sources.name(
                model.tokenizer, model.tokenizer_revision, TOKENIZER_FILES
            )
        self._identity = Identity(
            model=weights,
            config=_config(vllm),
            tokenizer=digest(tokenizer, model.tokenizer_mode),
            quant=digest(
                model.quantization,
                model.quantization_config,
                str(model.dtype),
                vllm.cache_config.cache_dtype,
            ),
            rope=_rope(model),
            block_tokens=str(block_tokens),
        )

    def _adapter(self, lora: Any) -> str:
        # vLLM resolves a hub id by itself, at any time, to a commit that it does not reveal.
        if not Path(lora.lora_path).exists() or lora.load_inplace:
            raise Unsupported("a LoRA adapter must be a local directory that is loaded once")
        # The directory has its scale too.
        content = self._sources.name(lora.lora_path)
        # vLLM goes by the number, and may hold either.
        if self._adapters.setdefault(lora.lora_int_id, content) != content:
            self._adapters[lora.lora_int_id] = ""
            raise Unsupported("two LoRA adapters have had one id")
        return digest(content, str(self._lora.lora_dtype), self._lora.target_modules)

    def identity(self, salt: str | None, lora: Any) -> Identity:
        """May read an adapter's files."""
        domain = hashlib.sha256(salt.encode(errors="surrogatepass")).hexdigest() if salt else ""
        return replace(self._identity, domain=domain, adapter=self._adapter(lora) if lora else "")

    def chain(self, api_key: str, identity: Identity, tokens: list[int], media: Any) -> Chain:
        size = self._block_tokens
        unnamed = [] if self._hashes_media else [item.mm_position.offset for item in media]
        names = prefixes(tokens[: min([MAX_CHAIN * size, *unnamed])], size)
        # A block depends on the images and sounds that begin before its end, and on no others.
        offsets, extras = [], [""]
        for item in sorted(media, key=lambda item: item.mm_position.offset):
            place = item.mm_position
            offsets.append(place.offset)
            extras.append(digest(extras[-1], item.identifier, place.offset, place.length))
        ends = range(size, len(names) * size + 1, size)
        return Chain(api_key, identity, names, [extras[bisect_left(offsets, end)] for end in ends])
