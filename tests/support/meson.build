executable('kvyard-shifted', 'shifted_clock.c', '../../src/cli/main.c', dependencies: cli_dep,
           link_args: '-Wl,--wrap=clock_now')
