"""Fetches SmolLM2-135M-Instruct from the Hugging Face hub and converts it to a GGUF."""

import hashlib
import json
import sys
import tempfile
import urllib.request
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from cluster import ROOT
from numpy.typing import NDArray
from tiny_model import save

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
TARGET = ROOT / ".deps" / "models" / "smollm2-135m-instruct-q8_0.gguf"
WEIGHTS_SHA256 = "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c"


def fetch(name: str) -> bytes:
    url = f"https://huggingface.co/{REPOSITORY}/resolve/main/{name}"
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            return bytes(response.read())
    except OSError as error:
        sys.exit(f"cannot fetch {url}: {error}\nTo use a model of your own, set MODEL=path.gguf")


def read_safetensors(data: bytes) -> dict[str, NDArray[np.float32]]:
    """Every tensor is bfloat16: the upper half of a float32."""
    start = 8 + int.from_bytes(data[:8], "little")
    tensors = {}
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            first, end = entry["data_offsets"]
            halves = np.frombuffer(data, "<u2", (end - first) // 2, start + first)
            whole = halves.astype(np.uint32) << 16
            tensors[name] = whole.view(np.float32).reshape(entry["shape"])
    return tensors


def pair_rotary_rows(tensor: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Transformers rotates row i of a head with row i + half; libllama, with its neighbour."""
    return tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)


def add_shape(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_name(REPOSITORY)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, config: Any) -> None:
    tokenizer = json.loads(fetch("tokenizer.json"))
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    controls = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if t in controls else kinds.NORMAL for t in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads(fetch("tokenizer_config.json"))["chat_template"])


def add_weights(writer: gguf.GGUFWriter, config: Any) -> None:
    data = fetch("model.safetensors")
    if (digest := hashlib.sha256(data).hexdigest()) != WEIGHTS_SHA256:
        sys.exit(f"the weights of {REPOSITORY} have SHA-256 {digest}, not {WEIGHTS_SHA256}")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in read_safetensors(data).items():
        if "q_proj" in name:
            tensor = pair_rotary_rows(tensor, config["num_attention_heads"])
        elif "k_proj" in name:
            tensor = pair_rotary_rows(tensor, config["num_key_value_heads"])
        kind = gguf.GGMLQuantizationType.Q8_0 if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
        renamed = f"{names[name.removesuffix('.weight')]}.weight"
        writer.add_tensor(renamed, gguf.quantize(tensor, kind), raw_dtype=kind)


def demo_model() -> Path:
    """The converted model, which is fetched the first time."""
    if TARGET.exists():
        return TARGET
    print(f"Fetching {REPOSITORY} (270 MB) and converting it to {TARGET}", file=sys.stderr)
    TARGET.parent.mkdir(parents=True, exist_ok=True)
    config = json.loads(fetch("config.json"))
    with tempfile.TemporaryDirectory(dir=TARGET.parent) as scratch:
        draft = Path(scratch) / TARGET.name
        writer = gguf.GGUFWriter(draft, "llama")
        add_shape(writer, config)
        add_tokenizer(writer, config)
        add_weights(writer, config)
        save(writer)
        draft.replace(TARGET)
    return TARGET


if __name__ == "__main__":
    print(demo_model())
