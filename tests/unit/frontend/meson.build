suites += {'frontend': [files('cluster.c', 'directory.c', 'copy_target.c', 'dispatch.c', 'download_step.c',
  'fleet.c', 'history.c', 'job_step.c',
  'json_body.c', 'load_shed.c', 'queue.c', 'model_files.c', 'prefix_hash.c', 'route.c', 'scale.c', 'translation.c', 'update.c',
  'cached_limit.c', 'sites.c', 'split.c', 'token_meter.c', 'token_rates.c', 'usage.c',
  'warm_request.c', 'warm_step.c'), [frontend_dep]]}
