"""Tiny generated GGUF files: one for each kind of model that llama.cpp keeps state for differently.

They have tiny_model's vocabulary, in which a byte is a token and nothing is put before a prompt.
"""

import base64
import string
import struct
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from tiny_model import CONTROLS, END_OF_TURN, SPACE, WIDTH, add_vocabulary, save

Tensor = NDArray[Any]
Tensors = dict[str, Tensor]
Metadata = dict[str, Any]
Colour = tuple[int, int, int]

# A turn renders the same whatever follows it, so each prompt of a conversation extends the last.
TOOL_TEMPLATE = r"""
{%- if tools -%}
  {{- '<|im_start|>system\nThese functions are yours to call:\n<tools>\n' -}}
  {%- for tool in tools -%}{{- tool | tojson -}}{{- '\n' -}}{%- endfor -%}
  {{- '</tools>\nWrite each call as JSON between tool_call tags.<|im_end|>\n' -}}
{%- endif -%}
{%- for message in messages -%}
  {%- if message.role == 'tool' -%}
    {{- '<|im_start|>user\n<tool_response>\n' + message.content + '\n</tool_response>' -}}
  {%- else -%}
    {{- '<|im_start|>' + message.role + '\n' + (message.content or '') -}}
    {%- for call in message.tool_calls or [] -%}
      {%- set arguments = call.function.arguments -%}
      {{- '\n' if message.content or not loop.first else '' -}}
      {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' -}}
      {{- arguments if arguments is string else arguments | tojson -}}
      {{- '}\n</tool_call>' -}}
    {%- endfor -%}
  {%- endif -%}
  {{- '<|im_end|>\n' -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- '<|im_start|>assistant\n' -}}{%- endif -%}
""".strip()

WEATHER_TOOL = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "The weather in a city",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}},
            "required": ["city"],
        },
    },
}

SPOKEN = (string.ascii_letters + string.digits).encode()
VOCABULARY = SPACE + 1
HEAD = 64
IMAGE_TOKENS = 16

COMMON: Metadata = {
    "embedding_length": WIDTH,
    "feed_forward_length": WIDTH,
    "block_count": 2,
    "attention.head_count": WIDTH // HEAD,
    "attention.head_count_kv": 1,
    "attention.layer_norm_rms_epsilon": 1e-5,
    "attention.layer_norm_epsilon": 1e-5,
}
STATE_SPACE: Metadata = {
    "ssm.conv_kernel": 4,
    "ssm.inner_size": 256,
    "ssm.state_size": 32,
    "ssm.time_step_rank": 8,
}
ARCHITECTURES: dict[str, Metadata] = {
    "llama": {},
    "deepseek2": {
        "attention.q_lora_rank": 64,
        "attention.kv_lora_rank": 64,
        "attention.key_length": 96,
        "attention.value_length": 64,
        "attention.key_length_mla": 64,
        "attention.value_length_mla": 32,
        "rope.dimension_count": 32,
        "leading_dense_block_count": 1,
        "expert_count": 2,
        "expert_used_count": 2,
        "expert_shared_count": 1,
        "expert_feed_forward_length": WIDTH,
        "expert_weights_scale": 1.0,
    },
    "gemma3": {"block_count": 6, "attention.sliding_window": 128},  # each sixth layer is global
    "qwen35": {
        **STATE_SPACE,
        "ssm.group_count": 2,
        "full_attention_interval": 2,
        "rope.dimension_sections": [8, 12, 12, 0],
    },
    "lfm2": {"attention.head_count_kv": [0, 1], "shortconv.l_cache": 3},
    "mamba": {**STATE_SPACE, "attention.head_count": 0, "attention.head_count_kv": 0},
    "phi3": {"rope.dimension_count": HEAD, "rope.scaling.original_context_length": 4096},
    "gpt2": {"attention.head_count_kv": WIDTH // HEAD},
}
ENCODER: Metadata = {"attention.head_count_kv": WIDTH // HEAD, "attention.causal": False}


class Weights:
    """Random tensors for some metadata. Each architecture has a method that makes one layer."""

    def __init__(self, metadata: Metadata, seed: int) -> None:
        self.metadata = metadata
        self.random = np.random.default_rng(seed)

    def matrix(self, *shape: int, gain: float = 1) -> Tensor:
        return self.random.normal(0, gain * shape[-1] ** -0.5, shape)

    def update(self, *shape: int, gain: float = 1) -> Tensor:
        """A matrix whose product is added to the residual stream. It leaves dimension 0 alone."""
        matrix = self.matrix(*shape, gain=gain)
        matrix[..., 0, :] = 0
        return matrix

    def attention(self) -> Tensors:
        heads = np.max(self.metadata["attention.head_count_kv"])
        return {
            "attn_q": self.matrix(WIDTH, WIDTH, gain=4),
            "attn_k": self.matrix(heads * HEAD, WIDTH),
            "attn_v": self.matrix(heads * HEAD, WIDTH),
            "attn_output": self.update(WIDTH, WIDTH, gain=3),
        }

    def normed_attention(self) -> Tensors:
        return self.attention() | {"attn_q_norm": np.full(HEAD, 4), "attn_k_norm": np.ones(HEAD)}

    def feed_forward(self, suffix: str = "", *experts: int) -> Tensors:
        return {
            f"ffn_gate{suffix}": self.matrix(*experts, WIDTH, WIDTH),
            f"ffn_up{suffix}": self.matrix(*experts, WIDTH, WIDTH),
            f"ffn_down{suffix}": self.update(*experts, WIDTH, WIDTH),
        }

    def plain_feed_forward(self) -> Tensors:
        return {"ffn_up": self.matrix(WIDTH, WIDTH), "ffn_down": self.update(WIDTH, WIDTH)}

    def llama(self, _layer: int) -> Tensors:
        return norms("attn_norm", "ffn_norm") | self.attention() | self.feed_forward()

    def qwen3(self, _layer: int) -> Tensors:
        return norms("attn_norm", "ffn_norm") | self.normed_attention() | self.feed_forward()

    def gemma3(self, layer: int) -> Tensors:
        return self.qwen3(layer) | norms("post_attention_norm", "post_ffw_norm")

    def phi3(self, _layer: int) -> Tensors:
        fused = {"ffn_up": self.matrix(2 * WIDTH, WIDTH), "ffn_down": self.update(WIDTH, WIDTH)}
        return norms("attn_norm", "ffn_norm") | fuse(self.attention()) | fused

    def gpt2(self, _layer: int) -> Tensors:
        attention = fuse(self.attention())
        return biased(norms("attn_norm", "ffn_norm") | attention | self.plain_feed_forward())

    def bert(self, _layer: int) -> Tensors:
        after = norms("attn_output_norm", "layer_output_norm")
        return biased(self.attention() | self.plain_feed_forward() | after)

    def deepseek2(self, layer: int) -> Tensors:
        tensors = norms("attn_norm", "ffn_norm") | {
            "attn_q_a": self.matrix(64, WIDTH),
            "attn_q_a_norm": np.ones(64),
            "attn_q_b": self.matrix(2 * 64, 64, gain=4),
            "attn_kv_a_mqa": self.matrix(64 + 32, WIDTH),
            "attn_kv_a_norm": np.ones(64),
            "attn_k_b": self.matrix(2, 64, 32),
            "attn_v_b": self.matrix(2, 32, 64),
            "attn_output": self.update(WIDTH, 2 * 32, gain=3),
        }
        if layer < self.metadata["leading_dense_block_count"]:
            return tensors | self.feed_forward()
        experts = self.metadata["expert_count"]
        tensors["ffn_gate_inp"] = self.matrix(experts, WIDTH)
        return tensors | self.feed_forward("_exps", experts) | self.feed_forward("_shexp")

    def lfm2(self, layer: int) -> Tensors:
        if self.metadata["attention.head_count_kv"][layer]:
            return self.qwen3(layer)
        convolution = {
            "shortconv.in_proj": self.matrix(3 * WIDTH, WIDTH),
            "shortconv.conv": self.matrix(WIDTH, self.metadata["shortconv.l_cache"]),
            "shortconv.out_proj": self.update(WIDTH, WIDTH),
        }
        return norms("attn_norm", "ffn_norm") | convolution | self.feed_forward()

    def qwen35(self, layer: int) -> Tensors:
        tensors = norms("attn_norm", "post_attention_norm") | self.feed_forward()
        if (layer + 1) % self.metadata["full_attention_interval"] == 0:
            return tensors | self.normed_attention() | {"attn_q": self.matrix(2 * WIDTH, WIDTH)}
        kernel, inner, state, heads = (self.metadata[key] for key in STATE_SPACE)
        channels = inner + 2 * self.metadata["ssm.group_count"] * state
        return tensors | {
            "attn_qkv": self.matrix(channels, WIDTH),
            "attn_gate": self.matrix(inner, WIDTH),
            "ssm_conv1d": self.matrix(channels, kernel),
            "ssm_dt.bias": np.zeros(heads),
            "ssm_a": slow_decay(heads),
            "ssm_alpha": self.matrix(heads, WIDTH),
            "ssm_beta": self.matrix(heads, WIDTH),
            "ssm_norm": np.ones(inner // heads),
            "ssm_out": self.update(WIDTH, inner),
        }

    def mamba(self, _layer: int) -> Tensors:
        kernel, inner, state, rank = (self.metadata[key] for key in STATE_SPACE)
        return norms("attn_norm") | {
            "ssm_in": self.matrix(2 * inner, WIDTH),
            # Small inputs keep the activation near linear, so the state does not drift to a mean.
            "ssm_conv1d": self.matrix(inner, kernel, gain=0.02),
            "ssm_conv1d.bias": np.zeros(inner),
            "ssm_x": self.matrix(rank + 2 * state, inner, gain=50),
            "ssm_dt": self.matrix(inner, rank),
            "ssm_dt.bias": np.zeros(inner),
            "ssm_a": np.tile(slow_decay(state), (inner, 1)),
            "ssm_d": np.ones(inner),
            "ssm_out": self.update(WIDTH, inner),
        }

    def layers(self, name: str) -> Tensors:
        return {
            f"blk.{layer}.{key}": tensor
            for layer in range(self.metadata["block_count"])
            for key, tensor in getattr(self, name)(layer).items()
        }

    def embedding(self, rows: int) -> Tensor:
        table = self.random.normal(0, 1, (rows, WIDTH))
        table[:, 0] = 1
        return table

    def decoder(self, name: str) -> Tensors:
        # Dimension 0 stays a positive constant, through which the output rules tokens out.
        output = self.matrix(VOCABULARY, WIDTH, gain=2)
        output[:, 0] = [0 if token in set(SPOKEN) else -2000 for token in range(VOCABULARY)]
        tensors = {"token_embd": self.embedding(VOCABULARY), "output": output} | self.layers(name)
        tensors |= norms("token_embd_norm" if name == "lfm2" else "output_norm")
        if name == "gemma3":
            tensors["token_embd"] /= WIDTH**0.5  # which llama.cpp multiplies by
        if name == "phi3":
            tensors["rope_factors_short"] = np.ones(HEAD // 2)
            tensors["rope_factors_long"] = np.full(HEAD // 2, 4)
        if name == "gpt2":
            tensors["position_embd"] = self.embedding(self.metadata["context_length"])
            # This norm subtracts the mean, so the constant comes from its bias.
            tensors["output_norm.bias"] = np.eye(WIDTH)[0]
            tensors["output_norm"][0] = 0
        return tensors

    def encoder(self) -> Tensors:
        tables = {
            "token_embd": self.embedding(VOCABULARY),
            "token_types": self.embedding(2),
            "position_embd": self.embedding(self.metadata["context_length"]),
        }
        return tables | biased(norms("token_embd_norm")) | self.layers("bert")


def norms(*names: str) -> Tensors:
    return {name: np.ones(WIDTH) for name in names}


def biased(tensors: Tensors) -> Tensors:
    return tensors | {f"{name}.bias": np.zeros(len(tensor)) for name, tensor in tensors.items()}


def fuse(attention: Tensors) -> Tensors:
    fused = np.vstack([attention[f"attn_{part}"] for part in "qkv"])
    return {"attn_qkv": fused, "attn_output": attention["attn_output"]}


def slow_decay(count: int) -> Tensor:
    """Rates at which state is forgotten, from tens of tokens to tens of thousands."""
    return -np.logspace(-1, -5, count)


def create(path: Path, name: str, metadata: Metadata) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(path, name)
    adders: dict[type, Callable[[str, Any], None]] = {
        bool: writer.add_bool,
        int: writer.add_uint32,
        float: writer.add_float32,
        str: writer.add_string,
        list: writer.add_array,
    }
    for key, value in metadata.items():
        whole = key.startswith(("general.", "tokenizer."))
        adders[type(value)](key if whole else f"{name}.{key}", value)
    return writer


def finish(writer: gguf.GGUFWriter, tensors: Tensors) -> Path:
    for name, tensor in tensors.items():
        whole = name.endswith((".bias", "ssm_a", "ssm_d", "class_embd"))
        writer.add_tensor(name if whole else f"{name}.weight", tensor.astype(np.float32))
    save(writer)
    assert writer.path
    return Path(writer.path)


def write_architecture(
    path: Path,
    name: str,
    context: int = 8192,
    template: str | None = TOOL_TEMPLATE,
    seed: int = 0,
    **metadata: Any,
) -> Path:
    """A model that says letters and digits and never ends by itself.

    `metadata` adds or replaces keys, named without the architecture: `block_count=4`. The tensors
    follow the counts of layers, KV heads and experts, and the `ssm.*` sizes.
    """
    metadata = COMMON | ARCHITECTURES[name] | {"context_length": context} | metadata
    writer = create(path, name, metadata)
    add_vocabulary(writer)
    if template:
        writer.add_chat_template(template)
    return finish(writer, Weights(metadata, seed).decoder(name))


def write_embedder(path: Path, causal: bool, context: int = 512, seed: int = 0) -> Path:
    """Qwen3 with last-token pooling if `causal`, else BERT with mean pooling."""
    if not causal:
        return write_encoder(path, context, seed, gguf.PoolingType.MEAN)
    metadata = COMMON | {"context_length": context, "pooling_type": gguf.PoolingType.LAST.value}
    writer = create(path, "qwen3", metadata)
    add_vocabulary(writer)
    return finish(writer, Weights(metadata, seed).decoder("qwen3"))


def write_reranker(
    path: Path,
    context: int = 512,
    seed: int = 0,
    pooling: gguf.PoolingType | None = gguf.PoolingType.RANK,
) -> Path:
    """BERT with a classifier. With `pooling=None` only that head tells, as in many real files."""
    return write_encoder(path, context, seed, pooling, classifier=True)


def write_encoder(
    path: Path, context: int, seed: int, pooling: gguf.PoolingType | None, classifier: bool = False
) -> Path:
    metadata = COMMON | ENCODER | {"context_length": context}
    writer = create(path, "bert", metadata)
    add_vocabulary(writer)
    writer.add_token_type_count(2)
    if pooling is not None:
        writer.add_pooling_type(pooling)
    weights = Weights(metadata, seed)
    tensors = weights.encoder()
    if classifier:
        writer.add_sep_token_id(END_OF_TURN)
        head = {"cls": weights.matrix(WIDTH, WIDTH), "cls.output": weights.matrix(1, WIDTH)}
        tensors |= biased(head)
    return finish(writer, tensors)


def write_scripted(
    path: Path,
    script: Sequence[str],
    controls: Iterable[str],
    template: str,
    user_defined: Iterable[str] = (),
    space_prefix: bool = False,
    add_bos: bool = False,
) -> Path:
    """A model that says the tokens of `script` in order, and stops at the last.

    Each token decides the next, so they must differ from each other and from a prompt's last.
    A byte is its own id, and 256 is BOS, "<s>".
    """
    assert len(set(script)) == len(script) < WIDTH
    kinds = gguf.TokenType
    words = dict.fromkeys(["<s>", *controls], kinds.CONTROL)
    words |= dict.fromkeys(user_defined, kinds.USER_DEFINED)
    words |= {word: kinds.NORMAL for word in [*script, "\u2581"] if word not in words}
    tokens = {f"<0x{byte:02X}>": kinds.BYTE for byte in range(256)} | words
    ids = [list(tokens).index(word) for word in script]

    metadata = COMMON | {"context_length": 4096, "block_count": 1}
    writer = create(path, "llama", metadata)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(tokens))
    writer.add_token_types(list(tokens.values()))
    writer.add_unk_token_id(256)
    writer.add_bos_token_id(256)
    writer.add_eos_token_id(ids[-1])
    writer.add_add_bos_token(add_bos)
    writer.add_add_space_prefix(space_prefix)
    writer.add_chat_template(template)

    # A token's embedding is the number of the step that follows it, one-hot. The layer is inert.
    steps = np.zeros(len(tokens), int)
    steps[ids] = range(1, len(ids) + 1)
    output = np.zeros((len(tokens), WIDTH))
    output[ids, range(len(ids))] = 10
    layer = {name: tensor * 0 for name, tensor in Weights(metadata, 0).layers("llama").items()}
    ends = {"token_embd": np.eye(WIDTH)[steps], "output": output} | norms("output_norm")
    return finish(writer, ends | layer)


def write_tool_caller(path: Path) -> Path:
    """Given WEATHER_TOOL, it answers every prompt with the call get_weather({"city": "Oslo"})."""
    tags = ["<tool_call>", "</tool_call>"]
    call = ['\n{"name": ', '"get_weather"', ', "arguments": ', '{"city": ', '"Oslo"', "}}\n"]
    script = [tags[0], *call, tags[1], "<|im_end|>"]
    return write_scripted(path, script, CONTROLS[1:], TOOL_TEMPLATE, user_defined=tags)


def write_projector(path: Path, seed: int = 0) -> Path:
    """A LLaVA projector for write_architecture's "llama". Any image becomes IMAGE_TOKENS tokens."""
    patch = 8
    metadata: Metadata = {
        "has_vision_encoder": True,
        "projector_type": "mlp",
        "vision.image_size": patch * int(IMAGE_TOKENS**0.5),
        "vision.patch_size": patch,
        "vision.embedding_length": WIDTH,
        "vision.feed_forward_length": WIDTH,
        "vision.projection_dim": WIDTH,
        "vision.block_count": 2,
        "vision.attention.head_count": WIDTH // HEAD,
        "vision.attention.layer_norm_epsilon": 1e-5,
        "vision.image_mean": [0.5] * 3,
        "vision.image_std": [0.5] * 3,
    }
    weights = Weights(metadata, seed)
    tensors = {
        "v.patch_embd": weights.matrix(WIDTH, 3, patch, patch),
        "v.class_embd": weights.matrix(WIDTH),
        "v.position_embd": weights.embedding(IMAGE_TOKENS + 1),
    }
    tensors |= biased({name: weights.matrix(WIDTH, WIDTH) for name in ("mm.0", "mm.2")})
    linear = ("attn_q", "attn_k", "attn_v", "attn_out", "ffn_up", "ffn_down")
    for layer in range(metadata["vision.block_count"]):
        block = norms("ln1", "ln2") | {name: weights.matrix(WIDTH, WIDTH) for name in linear}
        tensors |= {f"v.blk.{layer}.{name}": tensor for name, tensor in biased(block).items()}
    return finish(create(path, "clip", {"general.type": "mmproj"} | metadata), tensors)


def png(colour: Colour, size: int = 16) -> bytes:
    """The bytes of a square image of one (red, green, blue) colour."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        checksum = struct.pack(">I", zlib.crc32(kind + data))
        return struct.pack(">I", len(data)) + kind + data + checksum

    header = struct.pack(">IIBBBBB", size, size, 8, 2, 0, 0, 0)
    pixels = zlib.compress((b"\0" + bytes(colour) * size) * size)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def png_url(colour: Colour, size: int = 16) -> str:
    return "data:image/png;base64," + base64.b64encode(png(colour, size)).decode()
