suites += {'checkpoint': [
  files('../link/authority.c', 'cache.c', 'files.c', 'chunk_server.c', 'manifest.c', 'congestion.c', 'resume.c',
        'rig.c', 'scan.c', 'source.c', 'staging.c'),
  [checkpoint_dep]]}
