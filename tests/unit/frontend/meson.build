suites += {'frontend': [files('directory.c', 'history.c', 'prefix_hash.c', 'route.c'), [frontend_dep]]}
