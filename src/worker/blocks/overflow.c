#include "worker/blocks/overflow.h"
#include "base/memory.h"

#include <sys/param.h>

#define MAX_RUN_BYTES (32 * MIB)
#define CHAIN_FRACTION 8 /* of what the store did hold */

size_t overflow_run_length(size_t count, uint64_t bytes)
{
	size_t fitting = bytes ? count * MAX_RUN_BYTES / bytes : 0;

	return MAX(1, MIN(fitting, count / CHAIN_FRACTION));
}

struct block_overflow *overflow_create(struct store *store, size_t count)
{
	struct block_overflow *overflow =
		xcalloc(1, sizeof(*overflow) + count * sizeof(*overflow->blocks));

	overflow->store = store;
	overflow->count = count;
	return overflow;
}

void overflow_destroy(struct block_overflow *overflow)
{
	for (size_t i = 0; overflow && i < overflow->count; i++)
		if (overflow->blocks[i].write)
			store_abort(overflow->store, overflow->blocks[i].write);
	free(overflow);
}
