link_dep = base_dep
