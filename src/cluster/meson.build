cluster_dep = base_dep
