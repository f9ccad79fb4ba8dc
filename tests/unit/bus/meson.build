# Without bus.c: the streams have the test in place of NATS.
suites += {'bus': [files('batch.c', '../../../src/bus/batch.c',
                         'server_version.c', 'stream.c', 'tls_guard.c', '../../../src/bus/server_version.c',
                         '../../../src/bus/stream.c', '../../../src/bus/tls_guard.c'), bus_needs]}
