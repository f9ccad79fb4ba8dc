data = get_option('datadir')

install_data('systemd/kvyard-frontend.service', 'systemd/kvyard-nats.service',
             'systemd/kvyard-worker.service', install_dir: 'lib/systemd/system')
install_data('systemd/sysusers.conf', rename: 'kvyard.conf', install_dir: 'lib/sysusers.d')
# Not into /etc, where a second install would overwrite the operator's settings.
install_data('systemd/frontend.env', 'systemd/nats.env', 'systemd/worker.env',
             install_dir: data / 'kvyard')
install_subdir('monitoring', install_dir: data / 'kvyard')

if get_option('engine').allowed()
  meson.add_install_script('../scripts/install_fetched.py',
                           meson.project_source_root() / '.deps/llama.cpp',
                           get_option('prefix') / get_option('libdir') / 'kvyard/llama.cpp')
endif
meson.add_install_script('../scripts/install_fetched.py', meson.project_source_root() / '.deps/nats',
                         get_option('prefix') / nats_directory)

# kvyard prints these itself, so a cross build needs an exe_wrapper for them.
if meson.can_run_host_binaries()
  foreach page : [
    ['kvyard.1', ['manual', 'man'], get_option('mandir') / 'man1'],
    ['_kvyard', ['completion', 'zsh'], data / 'zsh/site-functions'],
    ['kvyard.fish', ['completion', 'fish'], data / 'fish/vendor_completions.d'],
    ['kvyard.bash', ['completion', 'bash'], data / 'bash-completion/completions'],
  ]
    custom_target(page[0], output: page[0], command: [kvyard, page[1]], capture: true,
                  install: true, install_dir: page[2])
  endforeach
endif
