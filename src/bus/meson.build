bus_dep = base_dep
