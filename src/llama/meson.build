llama_lib = static_library('kvyard-llama',
  'gguf.c', 'gguf_directory.c', 'gguf_file.c', 'gguf_shape.c', 'locate.c', 'memory_plan.c',
  'not_gguf.c', 'server_args.c', 'server_flags.c',
  c_args: '-DLIBRARIES_FROM_PROGRAMS="@0@"'.format('..' / get_option('libdir') / 'kvyard'),
  dependencies: base_dep)
llama_dep = declare_dependency(link_with: llama_lib, dependencies: base_dep)
