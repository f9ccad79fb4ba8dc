checkpoint_needs = [link_dep, loop_dep]
checkpoint_dep = declare_dependency(dependencies: checkpoint_needs,
  link_with: static_library('checkpoint',
    'chunk_client.c', 'cache.c', 'disk.c', 'dedup.c', 'fetch.c', 'hashing.c',
    'gc.c', 'chunk_server.c', 'manifest.c', 'congestion.c', 'roots.c', 'scan.c',
    'shard.c', 'shared.c', 'source.c', 'transfer.c', 'tree.c',
    dependencies: checkpoint_needs))
