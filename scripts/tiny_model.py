"""Writes a small llama GGUF with random weights, and LoRA adapters for it.

A byte of text is one token, and nothing is put before a prompt. Attention is sharp and ignores
distance, so the output depends on all of the prompt. It never ends before `max_tokens`.
"""

import sys
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

WIDTH, HEADS, KV_HEADS, HIDDEN, LAYERS = 128, 2, 1, 128, 2
KV_WIDTH = WIDTH // HEADS * KV_HEADS
CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]  # ids 256 to 258; a byte is its own id
END_OF_TURN = 258
SPACE = 259
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

Tensors = dict[str, NDArray[np.float32]]


def save(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def matrix(random: np.random.Generator, rows: int, columns: int) -> NDArray[np.float32]:
    return random.normal(0, columns**-0.5, (rows, columns)).astype(np.float32)


def add_vocabulary(writer: gguf.GGUFWriter) -> None:
    kinds = gguf.TokenType
    writer.add_tokenizer_model("llama")
    writer.add_token_list([f"<0x{byte:02X}>" for byte in range(256)] + CONTROLS + ["\u2581"])
    writer.add_token_types([kinds.BYTE] * 256 + [kinds.CONTROL] * 3 + [kinds.NORMAL])
    writer.add_unk_token_id(256)
    writer.add_bos_token_id(256)
    writer.add_eos_token_id(END_OF_TURN)
    writer.add_add_bos_token(False)
    writer.add_add_space_prefix(False)


def weights(seed: int, spoken: range) -> Tensors:
    random = np.random.default_rng(seed)
    ones = np.ones(WIDTH, np.float32)
    # Dimension 0 stays a positive constant, through which the output rules tokens out.
    embedding = matrix(random, SPACE + 1, WIDTH) * WIDTH**0.5
    embedding[:, 0] = 1
    output = matrix(random, SPACE + 1, WIDTH) * 2
    output[:, 0] = [0 if token in spoken else -200 for token in range(SPACE + 1)]
    tensors = {"token_embd": embedding, "output_norm": ones, "output": output}
    for layer in range(LAYERS):
        block = {
            "attn_norm": ones,
            "attn_q": matrix(random, WIDTH, WIDTH) * 4,
            "attn_k": matrix(random, KV_WIDTH, WIDTH),
            "attn_v": matrix(random, KV_WIDTH, WIDTH),
            "attn_output": matrix(random, WIDTH, WIDTH) * 3,
            "ffn_norm": ones,
            "ffn_gate": matrix(random, HIDDEN, WIDTH),
            "ffn_up": matrix(random, HIDDEN, WIDTH),
            "ffn_down": matrix(random, WIDTH, HIDDEN),
        }
        block["attn_output"][0] = block["ffn_down"][0] = 0
        tensors |= {f"blk.{layer}.{name}": tensor for name, tensor in block.items()}
    return tensors


def write_model(
    path: Path,
    seed: int = 0,
    context: int = 8192,
    template: str | None = CHATML,
    any_byte: bool = False,
    tensors_per_shard: int = 0,
) -> Path:
    """Returns the file, or the first shard. It speaks visible ASCII unless `any_byte` is set."""
    writer = gguf.GGUFWriter(path, "llama", split_max_tensors=tensors_per_shard)
    writer.add_context_length(context)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_block_count(LAYERS)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    add_vocabulary(writer)
    if template:
        writer.add_chat_template(template)
    for name, tensor in weights(seed, range(256) if any_byte else range(33, 127)).items():
        writer.add_tensor(f"{name}.weight", tensor)
    first: Path = writer.format_shard_names(path)[0]
    save(writer)
    return first


def write_adapter(path: Path, seed: int = 0) -> Path:
    """It changes the keys and values of every layer."""
    random = np.random.default_rng(seed)
    rank = 8
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", rank)
    for layer in range(LAYERS):
        for name in (f"blk.{layer}.attn_k.weight", f"blk.{layer}.attn_v.weight"):
            writer.add_tensor(f"{name}.lora_a", matrix(random, rank, WIDTH))
            writer.add_tensor(f"{name}.lora_b", matrix(random, KV_WIDTH, rank))
    save(writer)
    return path


if __name__ == "__main__":
    print(write_model(Path(sys.argv[1])))
