bus_needs = [loop_dep, dependency('libnats')]
bus_dep = declare_dependency(dependencies: bus_needs,
  link_with: static_library('bus', 'bus.c', 'records.c', 'stream.c', 'subjects.c',
                            dependencies: bus_needs))
