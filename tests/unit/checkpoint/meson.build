suites += {'checkpoint': [
  files('../link/authority.c', 'depot.c', 'files.c', 'lender.c', 'manifest.c', 'pace.c', 'resume.c',
        'rig.c', 'scan.c', 'source.c', 'staging.c'),
  [checkpoint_dep]]}
