subdir('blocks')
subdir('resp')

worker_needs = [metrics_dep, model_dep, http_server_dep, resp_dep, gpu_dep, store_dep, bus_dep, trust_dep, checkpoint_dep, http_client_dep,
  llama_dep, jansson]
worker_dep = declare_dependency(dependencies: worker_needs,
  link_with: static_library('worker',
    'announcer.c', 'exporter.c', 'meter.c', 'ties.c', 'tunnel.c', 'worker.c',
    'engines/connector.c',
    'engines/environment.c', 'engines/journal.c', 'engines/launch.c', 'engines/process.c',
    'engines/proxy.c',
    'engines/replica.c', 'engines/replicas.c', 'engines/resources.c',
    'engines/run.c',
    'engines/supplier.c', 'engines/vitals.c',
    dependencies: worker_needs))
