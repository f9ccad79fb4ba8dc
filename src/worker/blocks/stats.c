#include "worker/blocks/stats.h"
#include "worker/blocks/connection.h"

#include <sys/param.h>

struct block_stats *block_stats_lock(struct block_stats_table *table,
                                     const uint8_t tenant_id[TENANT_ID_SIZE])
{
	struct block_stats *stats;

	pthread_mutex_lock(&table->lock);
	HASH_FIND(hh, table->by_tenant, tenant_id, TENANT_ID_SIZE, stats);
	if (!stats) {
		stats = xcalloc(1, sizeof(*stats));
		memcpy(stats->tenant_id, tenant_id, TENANT_ID_SIZE);
		HASH_ADD(hh, table->by_tenant, tenant_id, TENANT_ID_SIZE, stats);
	}
	return stats;
}

void block_stats_unlock(struct block_stats_table *table)
{
	pthread_mutex_unlock(&table->lock);
}

void block_stats_drain(struct block_stats_table *table, block_stats_visitor *visit, void *context)
{
	struct block_stats *stats, *next;

	pthread_mutex_lock(&table->lock);
	struct block_stats *by_tenant = table->by_tenant;
	table->by_tenant = NULL;
	pthread_mutex_unlock(&table->lock);
	TABLE_DRAIN (by_tenant, stats, next) {
		if (visit)
			visit(context, stats);
		free(stats);
	}
}

static void count_read(struct block_stats *stats, const struct block_op *op)
{
	size_t pulled = op->has_pulled ? op->done - MIN(op->done_before_pull, op->done) : 0;
	size_t on_disk = MIN(op->on_disk, op->done - pulled);

	stats->read_bytes += op->sent_bytes;
	if (op->status != KVY_OK)
		stats->misses[STATS_LINK][op->status] += op->count - op->done;
	/* A generation comes from a lookup, which has counted the hit. */
	if (op->type != FRAME_LOOKUP && op->request->blocks[0].generation)
		return;
	stats->hits[STATS_LINK][FOUND_ON_PEER] += pulled;
	stats->hits[STATS_LINK][FOUND_ON_DISK] += on_disk;
	stats->hits[STATS_LINK][FOUND_IN_RAM] += op->done - pulled - on_disk;
}

static void count_write(struct block_stats *stats, const struct block_op *op)
{
	stats->puts[STATS_LINK][KVY_OK] += op->done;
	if (op->status != KVY_OK)
		stats->puts[STATS_LINK][op->status] += op->count - op->done;
	for (size_t i = 0; i < op->done; i++)
		stats->written_bytes += op->hits[i].size;
}

void op_add_to_stats(struct block_connection *connection)
{
	struct block_op *op = &connection->op;

	if (!op->request || !op->count || op->counted)
		return;
	op->counted = true;
	struct block_stats *stats = block_stats_lock(&connection->loop->stats, op->owner.tenant_id);
	if (connection->access.kind == ACCESS_PEER)
		stats->peer_read_bytes += op->sent_bytes;
	else if (op->type == FRAME_PUT || op->type == FRAME_RESERVE)
		count_write(stats, op);
	else if (op->type == FRAME_LOOKUP || op->type == FRAME_GET || op->type == FRAME_PIN)
		count_read(stats, op);
	block_stats_unlock(&connection->loop->stats);
}
