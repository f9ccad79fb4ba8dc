"""Runs the real vLLM on its CPU backend, and asks it questions that depend on a long prefix."""

import json
import os
import random
import shlex
import signal
import socket
import statistics
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from cluster import DIRECT, ROOT, free_port, wait_for
from safetensors.torch import load_file, save_file

MODEL = ROOT / ".deps/models/SmolLM2-135M-Instruct"
VLLM = Path(sys.executable).with_name("vllm")
BLOCK_TOKENS = 128
# Without AVX-512, float32 is several times faster than the model's own bfloat16.
OPTIONS = ["--host", "127.0.0.1", "--served-model-name", "m", "--dtype", "float32"]
OPTIONS += ["--enforce-eager", "--max-model-len", "4096", "--enable-prompt-tokens-details"]
OPTIONS += ["--block-size", str(BLOCK_TOKENS)]
VARIABLES = {
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "PYTHONDONTWRITEBYTECODE": "",  # or each start would compile torch and vLLM three times
    "TORCH_COMPILE_DISABLE": "1",  # the sampler would take a minute to compile
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
}
WORDS = ["river", "stone", "lamp", "garden", "window", "horse", "paper", "cloud", "bridge", "salt"]


def prompt_of(seed, blocks=2):
    """That many whole blocks and a few tokens more. What follows depends on the first block."""
    chance = random.Random(seed)
    filler = " ".join(chance.choices(WORDS, k=blocks * BLOCK_TOKENS))
    return f"The code is {chance.randrange(10**7, 10**8)}. {filler}. As I said, the code is"


def write_text_model(directory, kind, **settings):
    """Random weights, large enough that each token's choice depends on the whole prompt."""
    import transformers

    transformers.set_seed(1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    shape = {"hidden_size": 128, "intermediate_size": 128, "initializer_range": 0.2}
    shape |= {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2}
    shape |= {"vocab_size": len(tokenizer), "max_position_embeddings": 4096}
    config = transformers.AutoConfig.for_model(kind, **shape | settings)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


TINY_MODELS = {
    "full": {"kind": "llama"},
    "window": {
        "kind": "llama",
        "num_hidden_layers": 3,
        "sliding_window": 200,
        "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
    },
    "window-only": {"kind": "mistral", "sliding_window": 200},
    "recurrent": {
        "kind": "qwen3_5_text",
        "head_dim": 64,
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "linear_attention", "full_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
        "linear_key_head_dim": 64,
        "linear_value_head_dim": 64,
    },
    "latent": {
        "kind": "deepseek_v2",
        "first_k_dense_replace": 2,
        "q_lora_rank": 64,
        "n_group": 1,
        "topk_group": 1,
        "num_experts_per_tok": 2,
    },
}


def write_vision_model(directory):
    """A LLaVA with two layers of random weights, for which an image is 196 tokens."""
    import transformers

    transformers.set_seed(1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    shape = {"hidden_size": 128, "intermediate_size": 128, "initializer_range": 0.2}
    shape |= {"num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlavaConfig(
        text_config=transformers.LlamaConfig(
            vocab_size=len(tokenizer), max_position_embeddings=4096, **shape
        ),
        vision_config=transformers.CLIPVisionConfig(image_size=112, patch_size=8, **shape),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
    )
    transformers.LlavaForConditionalGeneration(config).save_pretrained(directory)
    # vLLM expects the names of published checkpoints, which transformers no longer writes.
    path = directory / "model.safetensors"
    weights = {name: weight.clone() for name, weight in load_file(path).items()}
    tower = "vision_tower."
    save_file({k.replace(tower, f"{tower}vision_model."): v for k, v in weights.items()}, path)
    transformers.LlavaProcessor(
        transformers.CLIPImageProcessor(size={"shortest_edge": 112}, crop_size=112),
        tokenizer,
        patch_size=8,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template="{% for message in messages %}{% for part in message['content'] %}"
        "{{ part['text'] if part['type'] == 'text' else '<image>' }}{% endfor %}{% endfor %}",
    ).save_pretrained(directory)
    return directory


@dataclass
class Answer:
    tokens: list
    logprobs: list
    usage: dict
    first_token_seconds: float | None = None

    @property
    def cached(self):
        return (self.usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)

    def agrees_with(self, other):
        """A prefill that starts further on may round differently."""
        close = self.logprobs == pytest.approx(other.logprobs, abs=1e-3)
        return self.tokens == other.tokens and close


def complete(post, prompt, **fields):
    body = {"model": "m", "prompt": prompt, "max_tokens": 12, "temperature": 0, "logprobs": 0}
    body |= {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
    started, first, tokens, logprobs = time.monotonic(), None, [], []
    with post("/v1/completions", body | fields) as reply:
        for line in reply:
            if line.startswith(b"data: {"):
                first = first or time.monotonic() - started
                event = json.loads(line.removeprefix(b"data: "))
                for choice in event["choices"]:
                    tokens += choice["logprobs"]["tokens"]
                    logprobs += choice["logprobs"]["token_logprobs"]
    assert len(tokens) == event["usage"]["completion_tokens"] > 0
    return Answer(tokens, logprobs, event["usage"], first)


def report_speed(title, **answers):
    """Prints the median time to first token of each list of answers, against the first list's."""
    medians = {
        name: statistics.median(answer.first_token_seconds for answer in group)
        for name, group in answers.items()
    }
    first = next(iter(answers))
    print(f"\n{title}: first token of a prompt of {answers[first][0].usage['prompt_tokens']}")
    for name, seconds in medians.items():
        print(f"  {name:10}{seconds:7.3f} s{medians[first] / seconds:7.1f} x")


class Server:
    def __init__(self, port, log):
        self.url, self.log = f"http://127.0.0.1:{port}", log

    def post(self, path, body):
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + path, json.dumps(body).encode(), headers)
        return DIRECT.open(request, timeout=600)

    def ask(self, prompt, **fields):
        return complete(self.post, prompt, **fields)

    def is_ready(self):
        with suppress(OSError), DIRECT.open(self.url + "/health", timeout=10):
            return True


@contextmanager
def serve(model, log, environment, *options):
    port = free_port()
    with log.open("wb") as output:
        process = subprocess.Popen(
            [VLLM, "serve", model, "--port", str(port), *OPTIONS, *options],
            env=environment | VARIABLES,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        server = Server(port, log)
        wait_for(lambda: process.poll() is not None or server.is_ready(), "vLLM", 900)
        assert process.poll() is None, log.read_text()
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def vllm_command(*options):
    return shlex.join([str(VLLM), "serve", "{path}", "--port", "{port}", *OPTIONS, *options])


def add_vllm(cluster, model, *options, flags=(), **variables):
    assignments = [f"--env={name}={value}" for name, value in (VARIABLES | variables).items()]
    flags = ["--exec", vllm_command(*options), "--load-timeout=15m", *assignments, *flags]
    cluster.run("model", "add", "m", model, *flags)


def load(cluster, *nodes):
    """It may take longer than cluster.run() waits."""

    def load_on(node):
        command = [cluster.program, "model", "load", "m", "--node", node]
        loaded = subprocess.run(command, env=cluster.environment(), capture_output=True)
        assert loaded.returncode == 0, cluster.run("model", "logs", "m").stdout
        assert f"{node}: model m: vLLM shares its KV blocks" in cluster.log()

    with ThreadPoolExecutor(len(nodes)) as pool:
        list(pool.map(load_on, nodes))


def await_blocks(cluster, count, node="w1"):
    wait_for(lambda: cluster.node(node)["blocks"] == count, f"{count} blocks on {node}", 120)


class Relay:
    """Stands before a worker. After `limit` bytes, it cuts every reply that has a payload."""

    def __init__(self, path):
        self.path, self.limit = path, float("inf")
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"tcp://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            near, far = self.listener.accept()[0], socket.socket(socket.AF_UNIX)
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(OSError):
                far.connect(self.path)
            for ends in ((near, far, False), (far, near, True)):
                threading.Thread(target=self.carry, args=ends, daemon=True).start()

    def carry(self, source, target, counted):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                self.limit -= len(data) * counted
                if self.limit < 0 and len(data) > 4096 and counted:
                    break
                target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
