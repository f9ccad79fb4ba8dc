suites += {'frontend': [files('directory.c', 'history.c', 'marks.c', 'router.c'), [frontend_dep]]}
