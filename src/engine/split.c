#include "engine/split.h"
#include "engine/hook/protocol.h"
#include "http/reply.h"
#include "llama/memory_plan.h"

#include <string.h>
#include <sys/param.h>

#define SNAPSHOT_PIECES 4
/* The blocks between two snapshots are this many times the size of one, which crosses the link. */
#define SNAPSHOT_SHARE 4

enum split_role split_role_of(const char *header)
{
	return !header                              ? SPLIT_NONE
	       : strcmp(header, SPLIT_PREFILL) == 0 ? SPLIT_PREFILLER
	       : strcmp(header, SPLIT_WARM) == 0    ? SPLIT_WARMER
	                                            : SPLIT_DECODER;
}

size_t split_snapshot_interval(size_t tokens, size_t block_bytes, size_t snapshot_bytes)
{
	size_t worthwhile = SNAPSHOT_SHARE * howmany(snapshot_bytes, block_bytes) * BLOCK_TOKENS;

	return MAX(MAX(tokens / SNAPSHOT_PIECES, worthwhile), ENGINE_BATCH_TOKENS);
}
