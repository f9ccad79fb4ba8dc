/* One inference request, as infer.c places it and attempt.c runs it on a replica. */
#pragma once

#include "frontend/api/api.h"
#include "frontend/api/body_parser.h"
#include "frontend/api/client_reply.h"
#include "frontend/api/engine_request.h"
#include "frontend/api/prefill_call.h"
#include "frontend/control/request_queue.h"
#include "frontend/observe/request_log.h"
#include "frontend/policy/dispatch.h"

struct inference {
	struct api *api;
	struct http_request *request; /* NULL once the client has gone */
	struct request_log *log;      /* not to be used after on_gone() */
	uint8_t tenant_id[TENANT_ID_SIZE];
	struct request_body body;
	char *model; /* as it is registered, once that is known */

	struct parse_job parse_job;
	const char *bad_field; /* "" for the body as a whole */
	struct error error;

	struct dispatch dispatch;
	struct waiter waiter;
	struct queued_request queued;
	kvy_duration *wait; /* the account in the request's log that the time goes to; or NULL */
	kvy_time wait_counted;
	kvy_time deadline; /* of a wait for a load */
	unsigned attempts, moves;
	bool omits_usage_option; /* an engine has refused the request with it */

	struct stream *stream;
	/* Of this attempt. */
	bool is_translated, is_standby, is_off_slot, has_usage_option;
	bool waits_on_worker; /* as a standby, or for a slot that another frontend took first */
	struct prefill_call prefill;
	struct client_reply reply;
	struct inference *prev, *next; /* in api->forwarded */
};

/* NULL ends the wait. */
void inference_wait_in(struct inference *inference, kvy_duration *account);
void inference_destroy(struct inference *inference);
void inference_refuse(struct inference *inference, unsigned status, const char *code,
                      const char *param);
/* Also sets the dispatch's tenant. NULL once the tenant has gone, or may not use the model. */
const Kvy__Model *inference_find_model(struct inference *inference);
/* False, with the request refused, if this revision needs a translation that cannot be made. */
bool inference_check_translation(struct inference *inference, const Kvy__ModelSpec *spec);
/* False, with the request refused, once it has waited too long here and on workers. */
bool inference_check_queue_timeout(struct inference *inference);

static inline ProtobufCBinaryData tenant_id_of(struct inference *inference)
{
	return (ProtobufCBinaryData){sizeof(inference->tenant_id), inference->tenant_id};
}

static inline bool only_counts(const struct inference *inference)
{
	return inference->body.dialect && inference->body.dialect->counts_only;
}
