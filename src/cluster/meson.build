cluster_needs = [trust_dep, http_client_dep, jansson]
cluster_dep = declare_dependency(dependencies: cluster_needs,
  link_with: static_library('cluster',
    'admin_client.c', 'backup.c', 'registration.c', 'bootstrap.c', 'init.c', 'member.c', 'plan.c',
    'up.c',
    dependencies: cluster_needs))
