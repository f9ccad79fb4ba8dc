model_dep = declare_dependency(dependencies: base_dep,
  link_with: static_library('model',
    'budget.c', 'chains.c', 'fair_queue.c', 'fair_slots.c', 'hold.c', 'prefill_cost.c', 'role.c',
    'room.c', 'vllm_claim.c', 'warm_room.c',
    dependencies: base_dep))
