suites += {'base': [files('date.c', 'host.c', 'units.c'), [base_dep]]}
