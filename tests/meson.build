subdir('unit')
subdir('race')
subdir('sim')
subdir('support')
subdir('fuzz')

executable('recompute', 'integration/recompute.c', '../src/block/skv1.c',
           include_directories: includes, dependencies: libkvyard_dep)
executable('example-prefill', '../examples/prefill.c', dependencies: libkvyard_dep)
