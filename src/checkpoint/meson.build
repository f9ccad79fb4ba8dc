checkpoint_needs = [link_dep, loop_dep]
checkpoint_dep = declare_dependency(dependencies: checkpoint_needs,
  link_with: static_library('checkpoint',
    'borrower.c', 'depot.c', 'disk.c', 'donors.c', 'fetch.c', 'hashing.c',
    'inventory.c', 'lender.c', 'manifest.c', 'pace.c', 'roots.c', 'scan.c', 'shared.c', 'source.c',
    'transfer.c', 'tree.c',
    dependencies: checkpoint_needs))
