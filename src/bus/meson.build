bus_needs = [loop_dep, records_dep, jansson, dependency('libnats', version: '>=3.4'), cc.find_library('dl')]
bus_dep = declare_dependency(dependencies: bus_needs,
  link_with: static_library('bus',
    'accounts.c', 'bucket.c', 'bus.c', 'login.c', 'nkey.c', 'probe.c',
    'mirror.c', 'stream.c', 'subjects.c', 'tls_guard.c',
    dependencies: bus_needs))
