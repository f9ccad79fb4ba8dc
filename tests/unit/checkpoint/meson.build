suites += {'checkpoint': [
  files('budget.c', 'depot.c', 'files.c', 'hold.c', 'manifest.c', 'resume.c', 'rig.c', 'scan.c',
        'source.c', 'staging.c'),
  [checkpoint_dep]]}
