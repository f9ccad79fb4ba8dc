#include "frontend/api/body_parser.h"
#include "base/memory.h"
#include "loop/pool.h"

#include <sys/resource.h>
#include <unistd.h>

#define MAX_TINY_BODY (2 * KIB) /* quicker to parse than to hand to a thread */
#define MAX_SMALL_BODY MIB
#define LANE_THREADS 2
#define LARGE_NICENESS 4 /* more would starve them beside an engine on the same cores */

/* A small body never waits for a large one, which can take a second. */
struct parse_lane {
	struct pool *pool;
	struct fair_queue queue;
};

struct body_parser {
	struct parse_lane small, large;
};

struct body_parser *body_parser_create(struct loop *loop)
{
	struct body_parser *parser = xcalloc(1, sizeof(*parser));

	parser->small.pool = pool_create(loop, LANE_THREADS, LANE_THREADS);
	parser->large.pool = pool_create(loop, LANE_THREADS, LANE_THREADS);
	return parser;
}

void body_parser_destroy(struct body_parser *parser)
{
	pool_destroy(parser->small.pool);
	pool_destroy(parser->large.pool);
	free(parser);
}

static void run(void *context)
{
	struct parse_job *job = context;

	/* On Linux this sets one thread's, so that the loop gets a core when it needs one. */
	if (job->size > MAX_SMALL_BODY)
		setpriority(PRIO_PROCESS, (id_t)gettid(), LARGE_NICENESS);
	job->parse(job->context);
}

static void on_ran(void *context);

static void start_next(struct parse_lane *lane)
{
	struct fair_ticket *ticket = fair_queue_first(&lane->queue);

	if (!ticket || lane->queue.running == LANE_THREADS)
		return;
	struct parse_job *job = ticket->context;
	fair_queue_start(&lane->queue, ticket, (double)job->size / KIB);
	pool_submit(lane->pool, run, on_ran, job);
}

static void on_ran(void *context)
{
	struct parse_job *job = context;

	fair_queue_remove(&job->lane->queue, &job->ticket, (double)job->size / KIB);
	start_next(job->lane);
	job->done(job->context);
}

void body_parser_submit(struct body_parser *parser, struct parse_job *job, size_t size,
                        const uint8_t tenant_id[FAIR_ID_SIZE], uint32_t weight)
{
	if (size <= MAX_TINY_BODY) {
		job->parse(job->context);
		job->done(job->context);
		return;
	}
	job->size = size;
	job->lane = size <= MAX_SMALL_BODY ? &parser->small : &parser->large;
	job->ticket.context = job;
	fair_queue_add(&job->lane->queue, &job->ticket, tenant_id, weight);
	start_next(job->lane);
}

bool body_parser_cancel(struct parse_job *job)
{
	if (fair_ticket_is_waiting(&job->ticket))
		fair_queue_remove(&job->lane->queue, &job->ticket, 0);
	return !job->ticket.flow;
}
