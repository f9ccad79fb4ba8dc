executable('bench-store', 'store.c', '../tests/unit/store/rig.c',
           include_directories: '../tests/unit/store', dependencies: store_dep)
executable('bench-pull', 'pull.c', dependencies: client_dep)
executable('bench-nats-copy', 'nats_copy.c', dependencies: bus_needs)
executable('bench-blocks', 'blocks.c', 'blocks_bare.c', 'blocks_redis.c', dependencies: client_dep)
executable('bench-routing-trace', 'routing_trace.c', 'routing_replay.c',
           dependencies: [frontend_dep, worker_dep])
executable('bench-routing-drain', 'routing_drain.c', 'routing_replay.c',
           dependencies: [frontend_dep, worker_dep])
executable('bench-routing-scale', 'routing_scale.c', dependencies: frontend_dep)
executable('bench-routing-fleet', 'routing_fleet.c', dependencies: [bus_dep, trust_dep])
executable('bench-translation', 'translation.c', dependencies: frontend_dep)
