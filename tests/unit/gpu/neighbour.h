/* A process that keeps the first GPU busy with kernels, as an engine under load does. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Before this process touches CUDA, and before worker_fork(), whose socket it must not hold. */
void neighbour_fork(void);
void neighbour_join(void);

/* Returns once its kernels run. Each of them copies size bytes. */
void neighbour_start(size_t size);
/* Returns how many have run. */
uint64_t neighbour_stop(void);
