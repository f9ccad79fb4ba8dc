suites += {'llama': [files('files.c', 'gguf.c', 'gguf_directory.c', 'gguf_file.c', 'memory_plan.c',
                           'server_args.c'), [llama_dep]]}
