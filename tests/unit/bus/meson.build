# The streams alone, with the test in place of NATS.
suites += {'bus': [files('stream.c', '../../../src/bus/stream.c'), bus_needs]}
