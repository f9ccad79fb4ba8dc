suites += {'engine': [files('crash_report.c', 'delta.c', 'escape.c', 'grammar.c', 'media.c',
                            'reasoning.c', 'schema.c', 'slots.c', 'snapshot_list.c'),
                      [engine_dep]]}
