suites += {'model': [files('budget.c', 'hold.c', 'room.c'), [model_dep]]}
