# pip reaches this through pyproject.toml. Only what has the tag goes into the wheel.
python = import('python').find_installation(pure: false)
package = python.get_install_dir() / 'kvyard'

shared_module('kvyard', sealed, dependencies: public_needs, link_language: 'c',
              link_args: ['-Wl,--no-undefined', '-s'],
              install: true, install_dir: package, install_tag: 'python-runtime')
python.install_sources(
  'kvyard/__init__.py', 'kvyard/_buffers.py', 'kvyard/_client.py', 'kvyard/_library.py',
  'kvyard/_vllm_plugin.py', 'kvyard/py.typed',
  subdir: 'kvyard')
python.install_sources(
  'kvyard/vllm/__init__.py', 'kvyard/vllm/_bystander.py', 'kvyard/vllm/_cache.py',
  'kvyard/vllm/_connector.py', 'kvyard/vllm/_groups.py', 'kvyard/vllm/_identity.py',
  'kvyard/vllm/_lookups.py', 'kvyard/vllm/_messages.py', 'kvyard/vllm/_pages.py',
  'kvyard/vllm/_report.py', 'kvyard/vllm/_scheduler.py', 'kvyard/vllm/_sources.py',
  'kvyard/vllm/_ticket.py', 'kvyard/vllm/_worker.py',
  subdir: 'kvyard/vllm')
configure_file(output: 'build.json', output_format: 'json',
               configuration: {'cuda': cuda_enabled},
               install_dir: package, install_tag: 'python-runtime')
