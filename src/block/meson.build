block_needs = [base_dep, isal]
block_lib = static_library('block', 'checksum.c', 'identity.c', 'skv1.c', dependencies: block_needs)
block_dep = declare_dependency(link_with: block_lib, dependencies: block_needs)
