client_sources = files('client.c', 'exchange.c', 'read.c', 'recompute.c', 'write.c')
client_dep = declare_dependency(dependencies: link_dep,
  link_with: static_library('client', client_sources, dependencies: link_dep))
