suites += {'engine': [files('delta.c', 'escape.c', 'media.c', 'reasoning.c', 'slots.c',
                            'snapshot_list.c'), [engine_dep]]}
