subdir('blocks')
subdir('resp')

worker_needs = [metrics_dep, model_dep, http_server_dep, resp_dep, gpu_dep, store_dep, bus_dep, trust_dep, checkpoint_dep, http_client_dep,
  llama_dep, jansson]
worker_dep = declare_dependency(dependencies: worker_needs,
  link_with: static_library('worker',
    'exporter.c', 'metrics.c', 'run.c', 'tenants.c', 'worker.c',
    'checkpoints/downloader.c',
    'copies/chain_set.c', 'copies/copy_order.c', 'copies/copy_plan.c', 'copies/copy_share.c',
    'copies/handover.c', 'copies/offerer.c', 'copies/receivers.c', 'copies/second_copy.c',
    'directory/block_events.c', 'directory/directory.c', 'directory/directory_client.c',
    'directory/frontend_set.c', 'directory/prefix_index.c', 'directory/tunnel.c',
    'engines/assignments.c', 'engines/engine_queue.c', 'engines/engine_report.c',
    'engines/engine_ops.c', 'engines/engine_stats.c', 'engines/environment.c',
    'engines/file_check.c', 'engines/generic.c', 'engines/gpu_claim.c',
    'engines/health.c', 'engines/launch.c',
    'engines/launcher.c', 'engines/late_count.c', 'engines/llama.c', 'engines/log_buffer.c', 'engines/orders.c',
    'engines/process.c', 'engines/proxy.c', 'engines/replica.c', 'engines/replicas.c',
    'engines/free_memory.c', 'engines/speeds.c',
    'engines/resources.c', 'engines/supervisor.c', 'engines/vllm.c',
    'warm/holdings.c', 'warm/watches.c',
    dependencies: worker_needs))
