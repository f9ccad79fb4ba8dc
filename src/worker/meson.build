worker_dep = base_dep
