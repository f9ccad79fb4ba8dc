llama_lib = static_library('kvyard-llama',
  'gguf.c', 'gguf_directory.c', 'gguf_file.c', 'gguf_shape.c', 'memory_plan.c', 'server_args.c',
  'server_flags.c',
  dependencies: base_dep)
llama_dep = declare_dependency(link_with: llama_lib, dependencies: base_dep)
