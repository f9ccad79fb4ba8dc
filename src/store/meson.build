store_needs = [gpu_dep]
store_sources = files(
  'arena.c', 'chain.c', 'copy.c', 'entry.c', 'evict.c', 'index.c', 'keep.c', 'listing.c', 'loader.c', 'read.c', 'reuse.c',
  'slab.c', 'store.c', 'tenants.c', 'victim.c', 'write.c',
  'disk/blockdir.c', 'disk/disk_writer.c', 'disk/reclaim.c', 'disk/record.c',
  'disk/writeback.c',
  'vram/payload.c', 'vram/vram.c', 'vram/vram_device.c')
store_dep = declare_dependency(dependencies: store_needs,
  link_with: static_library('store', store_sources, dependencies: store_needs))
