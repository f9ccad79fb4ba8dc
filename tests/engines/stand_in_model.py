"""Lets the makers' CUDA wheel of vLLM step on a CPU, with arithmetic in place of its kernels.

The configuration, the layers, the cache's tensors, the scheduler and the calls of the connector
are that wheel's own. A step checks that every page that the model would read holds the mark of
the right tokens, and then marks the pages that it would write.
"""

import itertools
import zlib

import torch


def allow_cpu():
    """vLLM 0.36 wants triton-cpu on x86, but has a model runner without it for other CPUs."""
    import vllm.triton_utils
    from vllm.platforms.cpu import CpuPlatform

    check = CpuPlatform.check_and_update_config

    def check_and_update_config(config):
        had, vllm.triton_utils.HAS_TRITON = vllm.triton_utils.HAS_TRITON, True
        try:
            check(config)
        finally:
            vllm.triton_utils.HAS_TRITON = had

    CpuPlatform.check_and_update_config = staticmethod(check_and_update_config)
    CpuPlatform.uses_standalone_cpu_model_runner = staticmethod(lambda: True)


def marks_of(tokens, layer):
    """For each token, a byte that depends on the layer and on every token so far. Never 0."""
    sums = itertools.accumulate(
        tokens,
        lambda crc, token: zlib.crc32(b"%d" % token, crc),
        initial=zlib.crc32(layer.encode()),
    )
    return torch.tensor([crc % 255 + 1 for crc in sums][1:], dtype=torch.uint8)


def run_attention(cache, table, marks, first, start):
    size = cache.size(2)
    for index in range(first // size, -(-len(marks) // size)):
        page, own = cache[table[index]], marks[index * size : (index + 1) * size, None]
        known = min(max(start - index * size, 0), size)
        assert (page[:, :known] == own[:known]).all(), f"page {index} has other KV"
        page[:, known : len(own)] = own[known:]


def run_recurrence(cache, table, marks, size, start, checkpoint):
    if start:
        assert (cache[table[(start - 1) // size]] == marks[start - 1]).all(), "another state"
    if checkpoint:
        offset, page = checkpoint
        cache[page] = marks[start + offset - 1]
    cache[table[(len(marks) - 1) // size]] = marks[-1]


def install(core):
    from vllm.v1.outputs import ModelRunnerOutput

    scheduler = core.scheduler
    worker = core.model_executor.driver_worker.worker
    connector = worker.model_runner.kv_connector
    caches = connector.kv_connector.registered

    def forward(request, count, checkpoints):
        end = request.num_computed_tokens  # which counts this step
        tables = scheduler.kv_cache_manager.get_block_ids(request.request_id)
        managers = scheduler.kv_cache_manager.coordinator.single_type_managers
        groups = scheduler.kv_cache_config.kv_cache_groups
        for group, manager, table in zip(groups, managers, tables, strict=True):
            checkpoint = checkpoints.get(manager.kv_cache_group_id, {}).get(request.request_id)
            for layer in group.layer_names:
                cache = caches[layer].view(torch.uint8)
                marks = marks_of(request.all_token_ids[:end], layer)
                if type(manager).__name__ == "MambaManager":
                    run_recurrence(cache, table, marks, manager.block_size, end - count, checkpoint)
                else:
                    first = manager.get_num_skipped_tokens(end - count)
                    run_attention(cache, table, marks, first, end - count)
        return [100 + int(marks[-1])] if end == request.num_tokens else []

    def execute_model(step):
        counts = step.num_scheduled_tokens
        if not counts:
            return connector.no_forward(step)
        connector.pre_forward(step)
        checkpoints = getattr(step, "mamba_prefill_checkpoints", None) or {}  # from 0.36
        sampled = [
            forward(scheduler.requests[name], count, checkpoints) for name, count in counts.items()
        ]
        return ModelRunnerOutput(
            req_ids=list(counts),
            sampled_token_ids=sampled,
            kv_connector_output=connector.post_forward(step.finished_req_ids),
        )

    worker.execute_model = execute_model
