suites += {'model': [files('budget.c', 'fair_queue.c', 'fair_slots.c', 'hold.c', 'prefill_cost.c', 'room.c',
  'warm_room.c'), [model_dep]]}
