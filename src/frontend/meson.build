frontend_needs = [bus_dep, checkpoint_dep, http_server_dep]
frontend_dep = declare_dependency(dependencies: frontend_needs,
  link_with: static_library('frontend',
    'admin_models.c', 'admin_nodes.c', 'admin_tenants.c', 'api.c', 'block_feed.c', 'directory.c',
    'fleet.c', 'frontend.c', 'infer.c', 'jobs.c', 'operation.c', 'placement.c', 'registration.c',
    'sources.c', 'swarm.c', 'tenants.c',
    dependencies: frontend_needs))
