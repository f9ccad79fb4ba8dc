blocks_dep = base_dep
