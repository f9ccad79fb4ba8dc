suites += {'block': [files('identity.c', 'skv1.c'), [block_dep]]}
