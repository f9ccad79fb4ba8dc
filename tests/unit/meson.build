criterion = dependency('criterion')
# Criterion reports a leak as a failure only when the sanitizer aborts.
test_env = ['ASAN_OPTIONS=abort_on_error=1', 'UBSAN_OPTIONS=halt_on_error=1:abort_on_error=1']

# Each folder adds its name with a list: its test sources, then what they depend on.
suites = {}
# A folder may have some of its tests run again: by a name, their filter and a variable to set.
variants = {}
subdir('base')
subdir('llama')
subdir('metrics')
subdir('model')
subdir('records')
subdir('block')
subdir('link')
subdir('client')
subdir('store')
subdir('checkpoint')
subdir('download')
subdir('bus')
subdir('frontend')
subdir('worker')
subdir('engine')

foreach name, suite : suites
  program = executable('test-' + name, suite[0], dependencies: [criterion, suite[1]])
  test(name, program, env: test_env, timeout: 300)
  foreach variant, setting : variants.get(name, {})
    test(name + '-' + variant, program, args: ['--filter', setting[0]],
         env: test_env + setting[1], timeout: 300)
  endforeach
endforeach
