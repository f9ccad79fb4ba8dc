# ThreadSanitizer cannot share a program with AddressSanitizer or Criterion, so this one compiles
# all that it uses by itself.
tsan = ['-fno-sanitize=all', '-fsanitize=thread']
race_sources = [store_sources, store_rig, gpu_sources]
foreach name : ['base/clock', 'base/digest', 'base/error', 'base/file', 'base/log', 'base/memory',
                'base/text', 'base/units', 'block/checksum', 'block/identity', 'gpu/absent']
  race_sources += files('../../src' / name + '.c')
endforeach
race_store = executable('race-store', 'store.c', race_sources,
  include_directories: [includes, '../unit/store'], c_args: tsan, link_args: tsan,
  dependencies: [threads, libm, crypto, isal])
test('race-store', race_store, env: ['TSAN_OPTIONS=halt_on_error=1'], timeout: 300)
