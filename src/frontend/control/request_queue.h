/* The requests for each model, which wait here for room on a replica and take turns by tenant. */
#pragma once

#include "frontend/control/control.h"
#include "model/fair_queue.h"

/* Zero it, then set the first two fields. */
struct queued_request {
	/*
	 * Its turn has come. It calls request_queue_start() or request_queue_remove(), or else goes
	 * on waiting, and touches no other request.
	 */
	loop_task *offer;
	void *context;

	struct fair_ticket ticket;
	struct model_queue *queue; /* NULL while it is in none */
	uint64_t offered;          /* the queue's round in which it last was */
};

struct request_queues *request_queues_create(struct control *control);
/* Every request must have been removed. */
void request_queues_destroy(struct request_queues *queues);
/* In each pass of the control loop, before the waiters are polled. */
void request_queues_reconcile(struct request_queues *queues);
/* The requests for that model that have gone to no replica yet. */
size_t request_queues_count_waiting(const struct request_queues *queues, const char *model);
/* As fair_queue_charge(). */
void request_queues_charge(struct request_queues *queues, const char *model,
                           const uint8_t *tenant_id, double cost);

/* It is offered before this returns, after any request that is ahead of it and can go. */
void request_queue_add(struct request_queues *queues, struct queued_request *request,
                       const char *model, const Kvy__Tenant *tenant, bool is_flex);
/* For a waiter's poll: offers it, unless this pass already has. */
void request_queue_poll(struct queued_request *request);
/* The costs are in tokens. */
void request_queue_start(struct queued_request *request, double estimate);
/* Its attempt has failed, and it waits again at the head of its tenant's line. */
void request_queue_return(struct queued_request *request);
void request_queue_remove(struct queued_request *request, double cost);
/* A replica may have room for another request. */
void request_queue_wake(struct queued_request *request);
