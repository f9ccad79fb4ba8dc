suites += {'resp': [files('resp.c'), [resp_dep]]}
suites += {'worker': [
  files('copies.c', 'copy_plan.c', '../store/rig.c',
        'bandwidth.c', 'engine_ops.c', 'engine_queue.c', 'engine_stats.c', 'frontend_set.c', 'health.c', 'orders.c',
        'prefix_index.c', 'speeds.c', 'split_wait.c', 'tenants.c'),
  [worker_dep]]}
