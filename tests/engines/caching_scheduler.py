"""For vLLM's --scheduler-cls: prefix caching, even where vLLM has turned it off."""

from vllm.v1.core.sched.scheduler import Scheduler


class Caching(Scheduler):
    def __init__(self, vllm_config, **options):
        vllm_config.cache_config.enable_prefix_caching = True
        super().__init__(vllm_config, **options)
