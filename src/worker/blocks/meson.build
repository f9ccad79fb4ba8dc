blocks_needs = [link_dep, loop_dep, store_dep]
blocks_dep = declare_dependency(dependencies: blocks_needs,
  link_with: static_library('blocks',
    'connection.c', 'data_loop.c', 'listener.c', 'keyring.c', 'event_queue.c', 'pull.c', 'reads.c',
    'requests.c', 'service.c', 'bandwidth.c', 'lookups.c', 'peers.c', 'stats.c', 'transfer.c', 'window.c', 'writes.c',
    dependencies: blocks_needs))
