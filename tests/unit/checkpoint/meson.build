suites += {'checkpoint': [
  files('../link/authority.c', 'budget.c', 'depot.c', 'files.c', 'hold.c', 'lender.c', 'manifest.c', 'pace.c', 'resume.c',
        'rig.c', 'room.c', 'scan.c', 'source.c', 'staging.c'),
  [checkpoint_dep]]}
