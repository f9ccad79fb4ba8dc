nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
cuda_enabled = false
if nvcc.found()
  fs = import('fs')
  release = run_command(nvcc, '--version', check: true).stdout().split('release ')[1].split(',')[0]
  toolkit = fs.parent(fs.parent(run_command('realpath', nvcc.full_path(), check: true).stdout()))
  # NVIDIA's installers, its wheels, Debian, and conda.
  machine = host_machine.cpu_family()
  cudart_directory = ''
  foreach lib : ['lib64', 'lib', 'lib' / machine + '-linux-gnu', 'targets' / machine + '-linux/lib',
                 'targets/sbsa-linux/lib']
    if cudart_directory == '' and fs.is_file(toolkit / lib / 'libcudart_static.a')
      cudart_directory = toolkit / lib
    endif
  endforeach
  cuda_enabled = get_option('cuda').require(release.version_compare('>=12.5'),
    error_message: 'the CUDA Toolkit must be 12.5 or later, not ' + release).require(
    cudart_directory != '', error_message: 'no libcudart_static.a under ' + toolkit).allowed()
  if not cuda_enabled
    message('Building without CUDA, which needs 12.5 or later and its libcudart_static.a; found',
            release, 'in', toolkit)
  endif
endif
gpu_sources = files('device.c', 'meter.c', 'pages.c', 'pool.c', 'stream.c', 'tables.c', 'window.c')
gpu_needs = [block_dep]
cuda_archives = []
cuda_system_needs = []

if cuda_enabled
  cuda_archives = files(cudart_directory / 'libcudart_static.a')
  cuda_system_needs = [cc.find_library('dl'), cc.find_library('rt')]
  gpu_needs += [cc.find_library('cudart_static', dirs: cudart_directory), cuda_system_needs]

  # One pass to PTX, which later GPUs compile for themselves, and machine code from it.
  targets = ['compute_80']
  known = run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
  foreach target : ['sm_80', 'sm_87', 'sm_89', 'sm_90', 'sm_100', 'sm_110', 'sm_120']
    targets += target in known ? [target] : []
  endforeach
  kernel = custom_target('kernel.o', input: 'kernel.cu', output: 'kernel.o',
    depend_files: 'kernel.h',
    command: [nvcc, '-c', '-O2', '-arch=compute_80', '-code=' + ','.join(targets),
              '-I', meson.project_source_root() / 'src', '@INPUT@', '-o', '@OUTPUT@',
              '-Xcompiler=-fPIC,-fvisibility=hidden,-fno-exceptions,-fno-threadsafe-statics'])
  # -idirafter, because Debian's toolkit is /usr, whose headers must keep their place.
  cuda_headers = ['-idirafter', toolkit / 'include', '-idirafter', fs.parent(cudart_directory) / 'include']
  gpu_lib = static_library('gpu', gpu_sources, 'cuda.c', kernel, dependencies: gpu_needs,
                           c_args: cuda_headers)
else
  gpu_lib = static_library('gpu', gpu_sources, 'absent.c', dependencies: gpu_needs)
endif
gpu_dep = declare_dependency(link_with: gpu_lib, dependencies: gpu_needs)
