gpu_cases = files('copies.c', 'harness.c')
gpu_case_needs = [gpu_dep]

if get_option('tests')
  # double.c defines gpu_runtime, so the linker leaves the library's own out.
  test('gpu', executable('test-gpu', gpu_cases, 'double.c', 'on_double.c',
                         dependencies: gpu_case_needs),
       env: test_env, timeout: 300)
endif

# Static libraries come first, so that it needs only libc and a driver.
if cuda_enabled
  executable('kvyard-gpu-check', gpu_cases, 'crc32c.c', 'on_hardware.c', 'speed.c',
             link_args: ['-l:libcrypto.a', '-l:libprotobuf-c.a'],
             dependencies: gpu_case_needs, build_by_default: false)
endif
