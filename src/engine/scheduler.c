#include "engine/scheduler.h"
#include "engine/slots.h"
#include "loop/mailbox.h"
#include "loop/pool.h"

#include <sys/param.h>
#include <utlist.h>

#define EWMA_DECAY 0.9 /* what each new sample leaves of the earlier ones' weight */
/* A prefiller that once seemed slow gets no more splits, and so would never be measured again. */
#define PREFILLER_RATE_MEMORY (5 * MINUTE)
#define USUAL_TOKENS_PER_BYTE 0.25
#define MIN_DECODED 8 /* the first token comes with the prefill, so a short reply seems fast */

/* A ratio of two sums that fade. */
struct ewma {
	double above, below;
};

struct scheduler {
	struct generator generator;
	struct slots slots;
	struct pool *pool;
	struct timer *soon;
	struct generation *waiting, *running; /* oldest first */
	struct ewma token_seconds, decode_rate, request_time, tokens_per_byte;
	kvy_time rate_expires; /* when token_seconds counts no more; 0 for never */
};

static void ewma_add(struct ewma *ewma, double above, double below)
{
	*ewma = (struct ewma){ewma->above * EWMA_DECAY + above, ewma->below * EWMA_DECAY + below};
}

static double ewma_read(const struct ewma *ewma, double fallback)
{
	return ewma->above > 0 && ewma->below > 0 ? ewma->above / ewma->below : fallback;
}

static void end(struct generation *generation)
{
	free(generation->replay.ids);
	generation->watcher->ended(generation);
}

static struct ewma token_seconds(const struct scheduler *scheduler)
{
	bool has_expired = scheduler->rate_expires && clock_now() >= scheduler->rate_expires;

	return has_expired ? (struct ewma){0} : scheduler->token_seconds;
}

static void note_prefill_rate(struct scheduler *scheduler, const struct generation *generation)
{
	scheduler->token_seconds = token_seconds(scheduler);
	ewma_add(&scheduler->token_seconds, generation->prefill_seconds,
	         (double)generation->prefilled);
	scheduler->rate_expires =
		generation->owner.role == SPLIT_PREFILLER ? clock_now() + PREFILLER_RATE_MEMORY : 0;
}

static void advance(void *context);

/* A reply that outgrew its budget is first in line again, for all the room that it may need. */
static void on_ran(void *context)
{
	struct generation *generation = context;
	struct scheduler *scheduler = generation->scheduler;

	DL_DELETE(scheduler->running, generation);
	scheduler->generator.running--;
	slots_release(&scheduler->slots, generation->slot, generation->reserved);
	ewma_add(&scheduler->request_time, (double)(clock_now() - generation->started), 1);
	if (generation->prefilled > 0)
		note_prefill_rate(scheduler, generation);
	if (generation->decoded >= MIN_DECODED)
		ewma_add(&scheduler->decode_rate, (double)generation->decoded,
		         generation->decode_seconds);
	if (generation->finish_reason || generation->refusal.code || generation->cancelled) {
		end(generation);
	} else {
		generation->reserved += generation->max_tokens - generation->budget;
		generation->budget = generation->max_tokens;
		DL_PREPEND(scheduler->waiting, generation);
	}
	advance(scheduler);
}

/* Through the generation's own mailbox, so that this comes after all that it has said. */
static void run(void *context)
{
	struct generation *generation = context;

	generation_run(generation);
	mailbox_post(generation->generator->mailbox, on_ran, generation);
}

static void end_cancelled(struct scheduler *scheduler)
{
	struct generation *generation = scheduler->waiting;

	while (generation) {
		if (!generation->cancelled) {
			generation = generation->next;
			continue;
		}
		DL_DELETE(scheduler->waiting, generation);
		end(generation);
		generation = scheduler->waiting; /* its owner may have submitted others */
	}
}

static void advance(void *context)
{
	struct scheduler *scheduler = context;

	end_cancelled(scheduler);
	for (struct generation *next;
	     (next = scheduler->waiting) &&
	     (next->slot = slots_lease(&scheduler->slots, next->reserved));) {
		DL_DELETE(scheduler->waiting, next);
		DL_APPEND(scheduler->running, next);
		scheduler->generator.running++;
		next->started = clock_now();
		pool_submit(scheduler->pool, run, NULL, next);
	}
}

struct scheduler *scheduler_create(struct loop *loop, const struct model *model,
                                   const struct cache *cache)
{
	struct scheduler *scheduler = xcalloc(1, sizeof(*scheduler));
	size_t slots = model->options->slots;

	scheduler->generator.model = model;
	scheduler->generator.cache = cache;
	scheduler->generator.mailbox = mailbox_create(loop);
	scheduler->slots = (struct slots){.count = slots, .kv_tokens = model->plan.kv_tokens};
	scheduler->pool = pool_create(loop, slots, slots);
	scheduler->soon = timer_new(loop, advance, scheduler);
	return scheduler;
}

void scheduler_destroy(struct scheduler *scheduler)
{
	pool_destroy(scheduler->pool);
	mailbox_destroy(scheduler->generator.mailbox);
	end_cancelled(scheduler);
	timer_free(scheduler->soon);
	free(scheduler);
}

static size_t backlog_of(const struct generation *list)
{
	const struct generation *generation;
	size_t tokens = 0;

	DL_FOREACH (list, generation)
		tokens += generation->cancelled ? 0 : generation->backlog;
	return tokens;
}

struct load scheduler_load(const struct scheduler *scheduler)
{
	double warm_up = MAX(scheduler->generator.model->prefill_rate, 1);
	const struct ewma measured = token_seconds(scheduler);
	struct load load = {
		.running = scheduler->generator.running,
		.generated = scheduler->generator.generated,
		.backlog = backlog_of(scheduler->running) + backlog_of(scheduler->waiting),
		.tokens_per_second = 1 / ewma_read(&measured, 1 / warm_up),
		.decode_tokens_per_second = ewma_read(&scheduler->decode_rate, 0),
		.tokens_per_byte = ewma_read(&scheduler->tokens_per_byte, USUAL_TOKENS_PER_BYTE),
		.request_time = (kvy_duration)ewma_read(&scheduler->request_time, 0),
	};
	const struct generation *generation;

	DL_COUNT(scheduler->waiting, generation, load.waiting);
	return load;
}

/* How many tokens an image takes is known only to the server, which holds it to the context. */
static void plan_room(const struct scheduler *scheduler, struct generation *generation)
{
	const struct model *model = scheduler->generator.model;
	const struct prompt *prompt = generation->prompt;
	size_t count = prompt->tokens.count;
	bool can_replay = model->hook && !model_speculates(model) && !prompt->has_media;

	generation->max_tokens =
		MIN((uint64_t)generation->request->max_tokens, model->plan.context - count);
	generation->budget =
		can_replay ? slots_first_budget(&scheduler->slots, count, generation->max_tokens)
			   : generation->max_tokens;
	generation->reserved = prompt->has_media ? model->plan.context : count + generation->budget;
}

void scheduler_submit(struct scheduler *scheduler, struct generation *generation)
{
	const struct prompt *prompt = generation->prompt;

	generation->generator = &scheduler->generator;
	generation->scheduler = scheduler;
	generation->submitted = clock_now();
	generation->backlog = prompt->tokens.count;
	plan_room(scheduler, generation);
	if (prompt->text_bytes >= BLOCK_TOKENS)
		ewma_add(&scheduler->tokens_per_byte, (double)prompt->tokens.count,
		         (double)prompt->text_bytes);
	DL_APPEND(scheduler->waiting, generation);
	timer_once(scheduler->soon, 0);
}

void scheduler_cancel(struct scheduler *scheduler, struct generation *generation)
{
	generation->cancelled = true;
	timer_once(scheduler->soon, 0);
}
