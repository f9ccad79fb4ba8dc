suites += {'records': [files('credentials.c', 'table.c', 'tombstones.c', 'witnesses.c'), [records_dep]]}
