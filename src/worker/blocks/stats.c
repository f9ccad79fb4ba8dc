#include "worker/blocks/stats.h"
#include "worker/blocks/connection.h"

#include <sys/param.h>

struct block_stats *tallies_open(struct tallies *tallies, const uint8_t tenant_id[TENANT_ID_SIZE])
{
	struct block_stats *tally;

	pthread_mutex_lock(&tallies->lock);
	HASH_FIND(hh, tallies->table, tenant_id, TENANT_ID_SIZE, tally);
	if (!tally) {
		tally = xcalloc(1, sizeof(*tally));
		memcpy(tally->tenant_id, tenant_id, TENANT_ID_SIZE);
		HASH_ADD(hh, tallies->table, tenant_id, TENANT_ID_SIZE, tally);
	}
	return tally;
}

void tallies_close(struct tallies *tallies)
{
	pthread_mutex_unlock(&tallies->lock);
}

void tallies_drain(struct tallies *tallies, block_stats_visitor *visit, void *context)
{
	struct block_stats *tally, *next;

	pthread_mutex_lock(&tallies->lock);
	struct block_stats *table = tallies->table;
	tallies->table = NULL;
	pthread_mutex_unlock(&tallies->lock);
	TABLE_DRAIN (table, tally, next) {
		if (visit)
			visit(context, tally);
		free(tally);
	}
}

static void count_read(struct block_stats *tally, const struct job *job)
{
	size_t pulled = job->has_pulled ? job->done - MIN(job->done_before_pull, job->done) : 0;
	size_t on_disk = MIN(job->on_disk, job->done - pulled);

	tally->read_bytes += job->sent_bytes;
	if (job->status != KVY_OK)
		tally->misses[STATS_LINK][job->status] += job->count - job->done;
	/* A generation comes from a lookup, which has counted the hit. */
	if (job->type != FRAME_LOOKUP && job->request->blocks[0].generation)
		return;
	tally->hits[STATS_LINK][FOUND_ON_PEER] += pulled;
	tally->hits[STATS_LINK][FOUND_ON_DISK] += on_disk;
	tally->hits[STATS_LINK][FOUND_IN_RAM] += job->done - pulled - on_disk;
}

static void count_write(struct block_stats *tally, const struct job *job)
{
	tally->puts[STATS_LINK][KVY_OK] += job->done;
	if (job->status != KVY_OK)
		tally->puts[STATS_LINK][job->status] += job->count - job->done;
	for (size_t i = 0; i < job->done; i++)
		tally->written_bytes += job->hits[i].size;
}

void tally_job(struct connection *connection)
{
	struct job *job = &connection->job;

	if (!job->request || !job->count || job->tallied)
		return;
	job->tallied = true;
	struct block_stats *tally = tallies_open(&connection->loop->tallies, job->owner.tenant_id);
	if (connection->access.kind == ACCESS_PEER)
		tally->lent_bytes += job->sent_bytes;
	else if (job->type == FRAME_PUT || job->type == FRAME_RESERVE)
		count_write(tally, job);
	else if (job->type == FRAME_LOOKUP || job->type == FRAME_GET || job->type == FRAME_PIN)
		count_read(tally, job);
	tallies_close(&connection->loop->tallies);
}
