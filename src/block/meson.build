block_needs = [base_dep, isal]
block_sources = files('checksum.c', 'identity.c', 'skv1.c')
block_lib = static_library('block', block_sources, dependencies: block_needs)
block_dep = declare_dependency(link_with: block_lib, dependencies: block_needs)
