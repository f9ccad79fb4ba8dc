suites += {'model': [files('budget.c', 'fair_queue.c', 'hold.c', 'room.c'), [model_dep]]}
