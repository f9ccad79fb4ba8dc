suites += {'engine': [files('output.c'), [engine_text_dep]]}
