gpu_cases = files('conformance.c', 'copies.c', 'harness.c', 'neighbour.c', 'sample.c',
                  'tier.c', 'worker.c')
gpu_case_needs = [blocks_dep, client_dep]

if get_option('tests')
  nvml_double = shared_library('nvml-double', 'nvml_double.c')
  # double.c defines gpu_runtime, so the linker leaves the library's own out.
  test('gpu', executable('test-gpu', gpu_cases, 'double.c', 'faults.c', 'on_double.c',
                         'resources.c', dependencies: [gpu_case_needs, worker_dep],
                         c_args: '-DNVML_DOUBLE="@0@"'.format(nvml_double.full_path()),
                         link_depends: nvml_double),
       env: test_env, timeout: 600)
endif

# Static libraries come first, so that it needs only libc and a driver.
executable('kvyard-gpu-check', gpu_cases, 'crc32c.c', 'on_hardware.c', 'speed.c', 'speed_calls.c',
           link_args: ['-l:libssl.a', '-l:libcrypto.a', '-l:libprotobuf-c.a',
                       '-l:libevent_pthreads.a', '-l:libevent_core.a'],
           dependencies: gpu_case_needs, build_by_default: false)
