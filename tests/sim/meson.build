# The fakes come first, so the linker takes from the product's libraries only what they leave. A
# function that a fake lacks brings the real file in, and shows as that file's duplicate symbols.
# The top of kvyard-sim.map then names the function.
executable('kvyard-sim',
  'admin.c', 'backlog.c', 'catalogue.c', 'chance.c', 'clients.c', 'cluster.c', 'describe.c',
  'faults.c', 'main.c', 'schedule.c', 'scheduler.c', 'trace.c', 'wire.c',
  'check/convergence.c', 'check/events.c', 'check/handovers.c', 'check/jobs.c', 'check/leftovers.c', 'check/loads.c',
  'check/models.c', 'check/queues.c', 'check/routing.c', 'check/shares.c', 'check/updates.c',
  'check/usage.c',
  'fake/blocks.c', 'fake/bucket.c', 'fake/bus.c', 'fake/checkpoints.c', 'fake/clock.c',
  'fake/engine.c', 'fake/host.c', 'fake/http_server.c', 'fake/inert.c', 'fake/log.c',
  'fake/loop.c', 'fake/mailbox.c', 'fake/pool.c', 'fake/trust.c', 'fake/unreached.c',
  'fake/usage_stream.c',
  dependencies: [frontend_dep, worker_dep],
  link_args: ['-Wl,--wrap=RAND_bytes,--wrap=access', '-Wl,-Map=kvyard-sim.map'],
  build_by_default: false)
