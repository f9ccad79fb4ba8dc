suites += {'base': [files('host.c', 'units.c'), [base_dep]]}
