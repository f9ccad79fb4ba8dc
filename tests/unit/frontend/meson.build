suites += {'frontend': [files('directory.c'), [frontend_dep]]}
