checkpoint_needs = [link_dep, loop_dep]
checkpoint_dep = declare_dependency(dependencies: checkpoint_needs,
  link_with: static_library('checkpoint',
    'chunk_client.c', 'cache.c', 'disk.c', 'donors.c', 'fetch.c', 'hashing.c',
    'inventory.c', 'chunk_server.c', 'manifest.c', 'pace.c', 'roots.c', 'scan.c', 'shared.c', 'source.c',
    'transfer.c', 'tree.c',
    dependencies: checkpoint_needs))
