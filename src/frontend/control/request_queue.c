#include "frontend/control/request_queue.h"
#include "frontend/state/replica_set.h"
#include "frontend/state/revisions.h"
#include "frontend/state/roles.h"

/*
 * How many requests a round looks past when they cannot use the room that there is: of one tenant,
 * and in all. The polls of the waiters find those further back.
 */
#define TENANT_LOOKAHEAD 32
#define ROUND_LOOKAHEAD 256

struct model_queue {
	struct request_queues *queues;
	char *model;
	struct fair_queue tickets;
	uint64_t round;
	struct queued_request *newcomer; /* until it has been offered */
	bool is_awake;
	bool has_marks; /* of a backlog, on the model's endpoints */
	UT_hash_handle hh;
};

struct request_queues {
	struct control *control;
	struct model_queue *models;
	struct timer *wake_timer;
};

static void offer(struct queued_request *request)
{
	struct model_queue *queue = request->queue;

	if (queue->newcomer == request)
		queue->newcomer = NULL;
	request->offered = queue->round;
	request->offer(request->context);
}

static struct model_revisions revisions_of(const struct model_queue *queue)
{
	const Kvy__Model *model = cluster_model(&queue->queues->control->cluster, queue->model);

	return model ? model_revisions(model) : (struct model_revisions){.count = 0};
}

#define MODEL_ENDPOINTS_EACH(each, queue, revisions)                                               \
	for (size_t revision = 0; revision < (revisions)->count; revision++)                       \
		ENDPOINTS_EACH (each, &(queue)->queues->control->cluster,                          \
		                (revisions)->items[revision].spec_digest)

static bool has_open_endpoint(const struct model_queue *queue,
                              const struct model_revisions *revisions)
{
	const Kvy__Model *model = cluster_model(&queue->queues->control->cluster, queue->model);

	MODEL_ENDPOINTS_EACH (endpoint, queue, revisions)
		if (endpoint->ready && node_is_active(endpoint->node) &&
		    !node_only_prefills(endpoint->node, model) && endpoint_is_open(endpoint, NULL))
			return true;
	return false;
}

/* The first in line that this round has yet to offer, or NULL. */
static struct queued_request *find_next(const struct model_queue *queue)
{
	size_t passed = 0;

	for (const struct fair_ticket *head = fair_queue_first(&queue->tickets);
	     head && passed < ROUND_LOOKAHEAD; head = fair_ticket_next_tenant(head)) {
		const struct fair_ticket *ticket = head;

		for (size_t i = 0; ticket && i < TENANT_LOOKAHEAD; i++, passed++) {
			struct queued_request *request = ticket->context;

			if (request->offered != queue->round)
				return request;
			ticket = fair_ticket_next(ticket);
		}
	}
	return NULL;
}

/* The autoscaler reads these, since a worker cannot see who waits here. */
static void mark_backlog(struct model_queue *queue, const struct model_revisions *revisions)
{
	kvy_time now = clock_now();

	queue->has_marks = queue->tickets.waiting > 0;
	MODEL_ENDPOINTS_EACH (endpoint, queue, revisions)
		endpoint_note_backlog(endpoint, queue->has_marks, now);
}

static void run_round(struct model_queue *queue)
{
	const struct model_revisions revisions = revisions_of(queue);
	struct queued_request *next;

	queue->round++;
	queue->is_awake = false;
	MODEL_ENDPOINTS_EACH (endpoint, queue, &revisions)
		endpoint->candidate.awaiting = 0;
	while (has_open_endpoint(queue, &revisions) && (next = find_next(queue)))
		offer(next);
	if (queue->newcomer)
		offer(queue->newcomer);
	mark_backlog(queue, &revisions);
}

static void on_woken(void *context)
{
	struct request_queues *queues = context;

	for (struct model_queue *queue = queues->models; queue; queue = queue->hh.next)
		if (queue->is_awake)
			run_round(queue);
}

struct request_queues *request_queues_create(struct control *control)
{
	struct request_queues *queues = xcalloc(1, sizeof(*queues));

	queues->control = control;
	queues->wake_timer = timer_new(control->loop, on_woken, queues);
	return queues;
}

static void free_queue(struct model_queue *queue)
{
	free(queue->model);
	free(queue);
}

void request_queues_destroy(struct request_queues *queues)
{
	struct model_queue *queue, *next;

	TABLE_DRAIN (queues->models, queue, next)
		free_queue(queue);
	timer_free(queues->wake_timer);
	free(queues);
}

void request_queues_reconcile(struct request_queues *queues)
{
	struct model_queue *queue, *next;

	TABLE_DRAIN (queues->models, queue, next) {
		if (queue->tickets.waiting || queue->tickets.running || queue->has_marks)
			HASH_ADD_KEYPTR(hh, queues->models, queue->model, strlen(queue->model),
			                queue);
		else
			free_queue(queue);
	}
	for (queue = queues->models; queue; queue = queue->hh.next)
		if (queue->tickets.waiting || queue->has_marks)
			run_round(queue);
}

static struct model_queue *find_queue(const struct request_queues *queues, const char *model)
{
	struct model_queue *queue;

	HASH_FIND_STR(queues->models, model, queue);
	return queue;
}

size_t request_queues_count_waiting(const struct request_queues *queues, const char *model)
{
	const struct model_queue *queue = find_queue(queues, model);

	return queue ? queue->tickets.waiting : 0;
}

void request_queues_charge(struct request_queues *queues, const char *model,
                           const uint8_t *tenant_id, double cost)
{
	struct model_queue *queue = find_queue(queues, model);

	if (queue)
		fair_queue_charge(&queue->tickets, tenant_id, cost);
}

void request_queue_add(struct request_queues *queues, struct queued_request *request,
                       const char *model, const Kvy__Tenant *tenant, bool is_flex)
{
	struct model_queue *queue = find_queue(queues, model);

	if (!queue) {
		queue = xmalloc(sizeof(*queue));
		*queue = (struct model_queue){queues, xstrdup(model), .round = 1};
		HASH_ADD_KEYPTR(hh, queues->models, queue->model, strlen(queue->model), queue);
	}
	request->queue = queue;
	request->ticket = (struct fair_ticket){request, .is_flex = is_flex};
	fair_queue_add(&queue->tickets, &request->ticket, tenant->id.data, tenant->weight);
	queue->newcomer = request;
	if (queue->tickets.waiting == 1 && !queue->has_marks)
		offer(request);
	else
		run_round(queue);
}

void request_queue_poll(struct queued_request *request)
{
	if (request->offered != request->queue->round)
		offer(request);
}

void request_queue_start(struct queued_request *request, double estimate)
{
	fair_queue_start(&request->queue->tickets, &request->ticket, estimate);
}

void request_queue_wake(struct queued_request *request)
{
	struct model_queue *queue = request->queue;

	if (!queue->tickets.waiting)
		return;
	queue->is_awake = true;
	timer_once(queue->queues->wake_timer, 0);
}

void request_queue_return(struct queued_request *request)
{
	fair_queue_return(&request->queue->tickets, &request->ticket);
	request_queue_wake(request);
}

void request_queue_remove(struct queued_request *request, double cost)
{
	bool was_running = request->ticket.is_running;

	if (!request->queue)
		return;
	fair_queue_remove(&request->queue->tickets, &request->ticket, cost);
	if (was_running)
		request_queue_wake(request);
	request->queue = NULL;
}
