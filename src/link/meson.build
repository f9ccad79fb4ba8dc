link_lib = static_library('link', 'address.c', 'channel.c', 'frame.c', 'link.c', 'transport.c',
                          dependencies: block_dep)
link_dep = declare_dependency(link_with: link_lib, dependencies: block_dep)
