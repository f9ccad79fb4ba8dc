resp_dep = declare_dependency(dependencies: blocks_dep,
  link_with: static_library('resp',
    'commands.c', 'handshake.c', 'info.c', 'keyspace.c', 'parser.c', 'reads.c', 'reply.c',
    'service.c', 'session.c', 'value.c', 'write_times.c', 'writes.c',
    dependencies: blocks_dep))
