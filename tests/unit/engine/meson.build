suites += {'engine': [files('output.c', 'weights.c'), [engine_text_dep]]}
