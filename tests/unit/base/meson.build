suites += {'base': [files('units.c'), [base_dep]]}
