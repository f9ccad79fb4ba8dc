checkpoint_needs = [loop_dep]
checkpoint_dep = declare_dependency(dependencies: checkpoint_needs,
  link_with: static_library('checkpoint', 'budget.c', 'hold.c', dependencies: checkpoint_needs))
