suites += {'store': [files('rig.c', 'states.c'), [store_dep]]}
