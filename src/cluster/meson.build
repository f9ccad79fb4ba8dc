# Where a fetched nats-server is installed. kvyard-nats.service names it too.
nats_directory = 'libexec/kvyard/nats'
cluster_needs = [trust_dep, http_client_dep, jansson]
cluster_dep = declare_dependency(dependencies: cluster_needs,
  link_with: static_library('cluster',
    'admin_client.c', 'backup.c', 'bootstrap.c', 'init.c', 'member.c', 'nats_program.c', 'plan.c',
    'program_run.c', 'registration.c', 'up.c',
    c_args: '-DNATS_FROM_PROGRAMS="@0@"'.format('..' / nats_directory),
    dependencies: cluster_needs))
