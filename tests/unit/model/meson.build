suites += {'model': [files('budget.c', 'fair_queue.c', 'fair_slots.c', 'hold.c', 'room.c'), [model_dep]]}
