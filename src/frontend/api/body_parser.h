/* Has request bodies parsed so that no tenant's large ones hold up another's. */
#pragma once

#include "loop/loop.h"
#include "model/fair_queue.h"

/* Zero it, then set the first three fields. */
struct parse_job {
	loop_task *parse; /* on any thread */
	loop_task *done;  /* on the loop */
	void *context;

	struct fair_ticket ticket;
	struct parse_lane *lane;
	size_t size;
};

struct body_parser *body_parser_create(struct loop *loop);
/* Every job must have been cancelled. Those that were running end first. */
void body_parser_destroy(struct body_parser *parser);

/* A tiny body is parsed, and `done` called, before this returns. */
void body_parser_submit(struct body_parser *parser, struct parse_job *job, size_t size,
                        const uint8_t tenant_id[FAIR_ID_SIZE], uint32_t weight);
/* False for a job that a thread has, whose `done` is still to come. */
bool body_parser_cancel(struct parse_job *job);
