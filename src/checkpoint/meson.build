checkpoint_needs = [loop_dep]
checkpoint_dep = declare_dependency(dependencies: checkpoint_needs,
  link_with: static_library('checkpoint',
    'budget.c', 'depot.c', 'disk.c', 'donors.c', 'fetch.c', 'hashing.c', 'hold.c', 'inventory.c',
    'manifest.c', 'roots.c', 'scan.c', 'source.c', 'transfer.c', 'tree.c',
    dependencies: checkpoint_needs))
