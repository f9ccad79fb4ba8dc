base_needs = [threads, libm, crypto, proto_dep]
base_lib = static_library('base',
  'clock.c', 'date.c', 'descriptors.c', 'digest.c', 'endpoint.c', 'error.c', 'file.c', 'flags.c', 'host.c',
  'log.c', 'memory.c', 'net.c', 'program.c', 'settings.c', 'spelling.c', 'status.c', 'text.c',
  'tls.c', 'units.c', 'words.c',
  get_option('python') ? [] : ['message.c'],
  include_directories: includes, dependencies: base_needs)
base_dep = declare_dependency(link_with: base_lib, include_directories: includes,
                              dependencies: base_needs)
