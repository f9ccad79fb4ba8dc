blocks_needs = [link_dep, loop_dep, model_dep, store_dep]
blocks_dep = declare_dependency(dependencies: blocks_needs,
  link_with: static_library('blocks',
    'arrivals.c', 'copier.c', 'overflow.c',
    'bandwidth.c', 'budgets.c', 'connection.c', 'data_loop.c', 'event_queue.c', 'keyring.c',
    'listener.c', 'lookups.c', 'peers.c', 'pull.c', 'reads.c', 'relay_dialer.c', 'requests.c', 'service.c', 'split_pull.c', 'split_wait.c',
    'stats.c', 'transfer.c', 'window.c', 'writes.c',
    dependencies: blocks_needs))
