# These reach NATS only through bus.h, transport.h, bucket.h and high_water.h.
bus_portable_sources = files('follower.c', 'mirror.c', 'stream.c', 'subjects.c', 'sweep.c')
bus_needs = [loop_dep, records_dep, jansson, nats, cc.find_library('dl')]
bus_dep = declare_dependency(dependencies: bus_needs,
  link_with: static_library('bus', bus_portable_sources,
    'accounts.c', 'batch.c', 'bucket.c', 'bus.c', 'high_water.c', 'login.c', 'nkey.c', 'probe.c',
    'server_version.c', 'tls_guard.c', 'usage_stream.c',
    dependencies: bus_needs))
