link_sources = files('address.c', 'channel.c', 'frame.c', 'link.c', 'transport.c')
link_dep = declare_dependency(dependencies: block_dep,
  link_with: static_library('link', link_sources, dependencies: block_dep))
