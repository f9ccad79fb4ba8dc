records_dep = declare_dependency(dependencies: base_dep,
  link_with: static_library('records', 'credentials.c', 'records.c', 'tombstones.c', 'witnesses.c',
                            dependencies: base_dep))
