/* What the requests of one frontend's HTTP API share. */
#pragma once

#include "base/words.h"
#include "frontend/api/admission.h"
#include "frontend/observe/monitor.h"

struct api {
	struct control *control;
	struct monitor *monitor;
	struct admission admission;
	struct words cors_origins;
	bool leaving;

	/* infer.c and attempt.c */
	struct body_parser *parser;
	struct inference *forwarded; /* those that a worker has, with no reply passed on yet */
};

struct api *api_create(struct control *control);
/* Once the HTTP server has gone. */
void api_destroy(struct api *api);
/* In each pass of the control loop. */
void api_reconcile(void *context);
