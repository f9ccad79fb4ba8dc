suites += {'client': [
  files('access.c', 'calls.c', 'crowd.c', 'faults.c', 'handles.c', 'identity.c', 'peers.c',
        'pipelined.c', 'pulls.c', 'relay.c', 'rig.c', 'shared.c', 'tls.c', '../link/authority.c'),
  [blocks_dep, client_dep]]}
# By default a client is on shared memory, and a peer or a relay on TCP.
variants += {'client': {
  'tcp': ['@(calls|crowd|handles|identity)/*', 'RIG_LINK=tcp'],
  'tls': ['@(calls|crowd|faults|handles|identity|pulls)/*', 'RIG_LINK=tls'],
  'shared': ['faults/*', 'RIG_LINK=shared']}}
