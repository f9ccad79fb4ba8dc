frontend_dep = base_dep
