project('kvyard', 'c', version: '0.2.0', license: 'Apache-2.0', meson_version: '>=0.61',
        default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized'])

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE', '-DKVYARD_VERSION="@0@"'.format(meson.project_version()),
  '-fvisibility=hidden', '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla',
  '-Wformat=2', '-Wno-format-nonliteral',
  language: 'c')

includes = include_directories('include', 'src')
threads = dependency('threads')
libm = cc.find_library('m')
# The minimums are JetPack 6's (Ubuntu 22.04) or less; scripts/check_oldest.sh compiles against them.
crypto = dependency('openssl', version: '>=3.0')
isal = dependency('libisal', version: '>=2.30')

# pip builds libkvyard alone, which needs none of the libraries below.
if get_option('python')
  proto_dep = []
  foreach part : ['base', 'block', 'gpu', 'link', 'client']
    subdir('src' / part)
  endforeach
  subdir('python')
  subdir_done()
endif
protobuf = dependency('libprotobuf-c', version: '>=1.3.3')
libevent = [dependency('libevent_core', version: '>=2.1.12'), dependency('libevent_pthreads')]
jansson = dependency('jansson', version: '>=2.13')
yaml = dependency('yaml-0.1', version: '>=0.2.2')
curl = dependency('libcurl', version: '>=7.81')
microhttpd = dependency('libmicrohttpd', version: '>=0.9.75')
gnutls = dependency('gnutls', version: '>=3.7.1')
nats = dependency('libnats', version: '>=3.4')

# A directory may include only those above it; scripts/check_includes.py reads this order.
subdir('proto')
subdir('src/base')
subdir('src/llama')
subdir('src/metrics')
subdir('src/model')
subdir('src/records')
subdir('src/loop')
subdir('src/block')
subdir('src/gpu')
subdir('src/link')
subdir('src/client')
subdir('src/store')
subdir('src/checkpoint')
subdir('src/download')
subdir('src/bus')
subdir('src/trust')
subdir('src/http')
subdir('src/frontend')
subdir('src/worker')
subdir('src/engine')
subdir('src/cluster')
subdir('src/cli')

# Declared here so that both land side by side at the top of the build directory.
kvyard = executable('kvyard', 'src/cli/main.c', dependencies: cli_dep, install: true)
if engine_enabled
  executable('kvyard-engine-llama', 'src/engine/main.c', dependencies: engine_dep, install: true)
  # llama-server loads it, so it can have no sanitizer's runtime.
  shared_module('kvyard-llama-hook', hook_sources, name_prefix: '', include_directories: includes,
                dependencies: [threads, cc.find_library('dl')],
                override_options: ['b_sanitize=none'], c_args: '-fno-sanitize=all',
                link_args: '-fno-sanitize=all', install: true,
                install_dir: get_option('libdir') / 'kvyard')
endif
subdir('deploy')

if get_option('tests')
  subdir('tests')
endif
# Its cases also make up kvyard-gpu-check, which needs no other test.
subdir('tests/unit/gpu')
subdir('tests/aarch64')
if get_option('benchmarks')
  subdir('bench')
endif
