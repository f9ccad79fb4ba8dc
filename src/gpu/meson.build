nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
cuda_enabled = false
if nvcc.found()
  release = run_command(nvcc, '--version', check: true).stdout().split('release ')[1].split(',')[0]
  cuda_enabled = get_option('cuda').require(release.version_compare('>=12.5'),
    error_message: 'the CUDA Toolkit must be 12.5 or later, not ' + release).allowed()
endif
gpu_sources = files('device.c', 'pages.c', 'pool.c', 'stream.c', 'tables.c', 'window.c')
gpu_needs = [block_dep]
cuda_archives = []
cuda_system_needs = []

if cuda_enabled
  fs = import('fs')
  toolkit = fs.parent(fs.parent(run_command('realpath', nvcc.full_path(), check: true).stdout()))
  cuda_archives = files(toolkit / 'lib64/libcudart_static.a')
  cuda_system_needs = [cc.find_library('dl'), cc.find_library('rt')]
  gpu_needs += [cc.find_library('cudart_static', dirs: toolkit / 'lib64'), cuda_system_needs]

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
  gpu_lib = static_library('gpu', gpu_sources, 'cuda.c', kernel, dependencies: gpu_needs,
                           c_args: ['-isystem', toolkit / 'include'])
else
  gpu_lib = static_library('gpu', gpu_sources, 'absent.c', dependencies: gpu_needs)
endif
gpu_dep = declare_dependency(link_with: gpu_lib, dependencies: gpu_needs)
