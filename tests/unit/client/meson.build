suites += {'client': [
  files('access.c', 'calls.c', 'faults.c', 'handles.c', 'identity.c', 'pulls.c', 'relay.c', 'rig.c'),
  [blocks_dep, client_dep]]}
