client_dep = base_dep
