store_rig = files('rig.c')
store_faults = declare_dependency(sources: 'faults.c',
  link_args: '-Wl,--wrap=writev,--wrap=readv,--wrap=fsync,--wrap=renameat,--wrap=unlinkat')
suites += {'store': [
  store_rig + files('crash.c', 'damage.c', 'disk.c', 'eviction.c', 'identity.c', 'keep.c', 'model.c',
                    'parts.c', 'rules.c', 'states.c', 'tenants.c'),
  [store_dep, store_faults]]}
