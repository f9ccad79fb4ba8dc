executable('kvyard-shifted', 'shifted_clock.c', 'hung_storage.c', '../../src/cli/main.c',
           dependencies: cli_dep, link_args: '-Wl,--wrap=clock_now,--wrap=staging_is_intact')
executable('list-metrics', 'list_metrics.c', dependencies: metrics_dep)
