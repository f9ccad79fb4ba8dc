"""Drives a vLLM in this process: python vllm_scenarios.py MODEL KIND [stand-in].

A process can hold only one vLLM, so test_vllm_models.py starts this for each.
"""

import ctypes
import os
import random
import sys
import threading
import time
from unittest import mock

import pytest
import stand_in_model
import torch

MODEL, KIND, STAND_IN = sys.argv[1], sys.argv[2], sys.argv[3:] == ["stand-in"]
HAS_SNAPSHOTS = KIND in ("window", "window-only", "recurrent")
STEP = 128  # tokens; a multiple of every model's block

if STAND_IN:
    stand_in_model.allow_cpu()

from vllm import LLM, SamplingParams  # noqa: E402

from kvyard.vllm import KvyardConnector, _cache, _connector, _worker  # noqa: E402
from kvyard.vllm._ticket import Ticket  # noqa: E402


def tokens(seed, count):
    return random.Random(seed).choices(range(100, 1000), k=count)


class Engine:
    def __init__(self):
        register = KvyardConnector.register_kv_caches

        def register_kv_caches(connector, caches):
            connector.registered = caches
            register(connector, caches)

        KvyardConnector.register_kv_caches = register_kv_caches
        connector = {"kv_connector": "KvyardConnector", "kv_role": "kv_both"}
        connector |= {"kv_connector_module_path": "kvyard.vllm"}
        connector |= {"kv_connector_extra_config": {"timeout": 60}}
        self.llm = LLM(
            MODEL,
            dtype="bfloat16" if KIND == "recurrent" else "float32",
            enforce_eager=True,
            max_model_len=1024,
            max_num_batched_tokens=2 * STEP,
            max_num_seqs=4,
            block_size=32 if KIND == "window-only" else STEP,
            enable_prefix_caching=True,
            kv_cache_memory_bytes=16 << 20,
            kv_transfer_config=connector,
            kernel_config={"enable_jit_warmup": False},
        )
        self.core = self.llm.llm_engine.engine_core.engine_core
        self.pool = self.core.scheduler.kv_cache_manager.block_pool
        self.salts = iter(range(1000))
        if STAND_IN:
            stand_in_model.install(self.core)

    def generate(self, prompt, salt=None):
        sampling = SamplingParams(
            temperature=0, max_tokens=4, ignore_eos=True, logprobs=None if STAND_IN else 0
        )
        prompt = {"prompt_token_ids": prompt} | ({"cache_salt": salt} if salt else {})
        return self.llm.generate(prompt, sampling, use_tqdm=False)[0]

    def used_pages(self):
        return self.pool.num_gpu_blocks - self.pool.get_num_free_blocks() - 1

    def settle(self):
        while self.core.scheduler.has_requests():
            self.core.step()
        assert self.used_pages() == 0

    def reuses(self, prompt, forget=True):
        """Tokens that were not computed. The answer must be that of a cold prefill."""
        self.settle()
        assert not forget or self.llm.reset_prefix_cache()
        warm, cold = self.generate(prompt), self.generate(prompt, f"cold {next(self.salts)}")
        assert cold.num_cached_tokens == 0
        ours, theirs = warm.outputs[0], cold.outputs[0]
        assert ours.token_ids == theirs.token_ids
        if not STAND_IN:
            tolerance = 0.05 if KIND == "recurrent" else 1e-3
            assert ours.cumulative_logprob == pytest.approx(
                theirs.cumulative_logprob, abs=tolerance
            )
        return warm.num_cached_tokens


def check_a_conversation(engine):
    first = tokens(1, 3 * STEP + 9)
    assert engine.reuses(first) == 0
    assert engine.reuses(first) == 3 * STEP
    second = first + tokens(2, 3 * STEP)
    assert engine.reuses(second) == 3 * STEP
    assert engine.reuses(second) == 6 * STEP
    # It leaves the second turn after two blocks, where only full attention can resume.
    edited = second[: 5 * STEP] + tokens(3, 2 * STEP + 9)
    assert engine.reuses(edited) == (3 if HAS_SNAPSHOTS else 5) * STEP
    assert engine.reuses(second[: 5 * STEP] + tokens(4, 9)) == 5 * STEP
    # vLLM's own cache has the first turn, and the store the rest.
    assert engine.reuses(first) == 3 * STEP
    assert engine.reuses(second, forget=False) == 6 * STEP
    # The last token is always computed.
    assert engine.reuses(second[: 6 * STEP]) == 5 * STEP


def check_warming(engine):
    """Its snapshot lies before the prompt's last tokens, and is stored when the reply ends."""
    # It leaves a stored prompt after one block, so a snapshot at the fork comes first.
    prefix = tokens(1, STEP) + tokens(7, 3 * STEP - 9)
    ticket = Ticket(os.environ["KVYARD_API_KEY"], is_prefiller=True, is_prefix=True)
    put, under_way = _cache.Cache.put, []

    def slow_put(*call):
        under_way.append(call)
        time.sleep(0.1)
        return (put(*call), under_way.pop())[0]

    engine.settle()
    with (
        mock.patch.object(_connector, "Ticket", lambda *_: ticket),
        mock.patch.object(_cache.Cache, "put", slow_put),
    ):
        engine.generate(prefix + tokens(8, 20))
        assert not under_way and engine.used_pages() == 0
    assert engine.reuses(prefix + tokens(9, 50)) >= 3 * STEP


def check_failed_loads(engine):
    prompt = tokens(5, 4 * STEP + 9)
    engine.reuses(prompt)
    get, size = _cache.Cache.get, engine.core.scheduler.block_size
    blocks = 4 * STEP // size

    def breaking_after(count):
        left = [count]

        def broken(cache, run, rows, api_key):
            sizes = get(cache, run, rows, api_key)
            if 0 <= left[0] < len(sizes):
                rows[left[0]].fill_(-1)
                sizes, left[0] = sizes[: left[0]], -1
            left[0] -= len(sizes)
            return sizes

        return mock.patch.object(_cache.Cache, "get", broken)

    with breaking_after(2):
        assert engine.reuses(prompt) == 0
    if HAS_SNAPSHOTS:
        with breaking_after(blocks):
            assert engine.reuses(prompt) == 0
    assert engine.reuses(prompt) == 4 * STEP


def check_the_backlog(engine):
    engine.settle()
    put, gate = _cache.Cache.put, threading.Event()
    total = engine.pool.num_gpu_blocks
    with mock.patch.object(_cache.Cache, "put", lambda *call: gate.wait() and put(*call)):
        for seed in range(total // 10):
            engine.generate(tokens(100 + seed, 7 * STEP + 9))
        held = engine.used_pages()
        gate.set()
        engine.settle()
    # The last snapshot may overshoot.
    assert total // 4 <= held <= total // 4 + 8 * HAS_SNAPSHOTS, (held, total)
    assert engine.reuses(tokens(100, 7 * STEP + 9)) == 7 * STEP


def check_the_planes(engine):
    """What libkvyard's kernel would be told to copy is the payload that torch gathers."""
    put, compared = _worker.Worker._put, []

    def compare(worker, run, selection, api_key):
        pages = selection.as_planes().describe()
        copied = b"".join(
            ctypes.string_at(plane + page * pages.page_stride, pages.page_size)
            for block in range(selection.count)
            for plane in pages.planes[: pages.plane_count]
            for page in pages.table[
                block * pages.pages_per_block : (block + 1) * pages.pages_per_block
            ]
        )
        compared.append(copied == selection.gather().view(torch.uint8).numpy().tobytes())
        return put(worker, run, selection, api_key)

    with mock.patch.object(_worker.Worker, "_put", compare):
        engine.generate(tokens(6, 4 * STEP + 9))
        engine.settle()
    assert compared and all(compared)


def check_waking_up(engine):
    prompt = tokens(1, 3 * STEP + 9)
    assert engine.reuses(prompt) == 3 * STEP
    engine.settle()
    engine.llm.sleep(level=1)
    engine.llm.wake_up()
    # As vLLM itself does from 0.33 on.
    handshakes = engine.core.model_executor.get_kv_connector_handshake_metadata()
    engine.core.scheduler.connector.set_xfer_handshake_metadata_pp_aware(handshakes[0])
    assert engine.reuses(prompt) == 0


if __name__ == "__main__":
    engine = Engine()
    check_a_conversation(engine)
    check_warming(engine)
    check_failed_loads(engine)
    check_the_backlog(engine)
    if KIND != "window-only":
        check_the_planes(engine)
    check_waking_up(engine)
    print("every scenario passed")
