client_needs = [link_dep, gpu_dep]
client_lib = static_library('client',
  'client.c', 'device.c', 'exchange.c', 'read.c', 'recompute.c', 'window.c', 'write.c',
  dependencies: client_needs)
client_dep = declare_dependency(link_with: client_lib, dependencies: client_needs)

# libkvyard is one object in which all but the public symbols are local, so that not even the
# static library can clash with a program's own names. Of base, gpu and the CUDA runtime it
# takes only what it calls.
joined = custom_target('kvyard-joined.o', output: 'kvyard-joined.o',
  input: [client_lib, link_lib, block_lib, gpu_lib, base_lib],
  command: [cc.cmd_array(), '-r', '-nostdlib', '-o', '@OUTPUT@', '-Wl,-u,kvy_status_name',
            '-Wl,--whole-archive', '@INPUT0@', '@INPUT1@', '@INPUT2@',
            '-Wl,--no-whole-archive', '@INPUT3@', '@INPUT4@', cuda_archives,
            '-Wl,--force-group-allocation'])
sealed = custom_target('kvyard.o', input: joined, output: 'kvyard.o',
  command: [find_program('objcopy'), '--localize-hidden', '@INPUT@', '@OUTPUT@'])

public_needs = [crypto, isal, threads] + cuda_system_needs
libkvyard = shared_library('kvyard', sealed, dependencies: public_needs, link_language: 'c',
                           version: meson.project_version(), install: true)
static_library('kvyard', sealed, link_language: 'c', install: true)
install_headers('../../include/kvyard/kvyard.h', subdir: 'kvyard')
import('pkgconfig').generate(libkvyard, description: 'Client of the kvyard KV cache',
                             libraries_private: public_needs)
libkvyard_dep = declare_dependency(link_with: libkvyard,
                                   include_directories: include_directories('../../include'))
