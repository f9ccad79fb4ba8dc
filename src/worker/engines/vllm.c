/*
 * vLLM, and the worker's side of its connector in python/. The worker offers the connector through
 * the environment and leaves the command alone, so a vLLM without the package starts all the same.
 * The connector accepts in a line of output, and only then do requests bring grants.
 */
#include "base/log.h"
#include "base/text.h"
#include "worker/engines/assignments.h"
#include "worker/engines/engine_ops.h"

#include <string.h>

/* vLLM hands it to a connector, and unlike the body never quotes it in an error. */
#define HEADER_CONNECTOR_GRANT "X-Session-ID"
#define ACCEPTANCE "kvyard connector: on"
#define REFUSAL "kvyard connector: off: "
#define GRANT_PREFIX "kvg_"
/* vLLM prefers the body's session_id to the header, and of two members the last. */
#define SEAL ",\"session_id\":null}"

struct vllm_connector {
	char *model;
	char *refusal;
	bool accepted, settled;
};

static void offer_connector(struct words *environment, const struct launch_order *order)
{
	const char *url = block_service_local_url(order->blocks);
	const ProtobufCBinaryData revision = order->spec->revision;

	/* The version of what the two say to each other. */
	assignments_default(environment, "KVYARD_CONNECTOR", "1");
	assignments_default(environment, "KVYARD_BLOCKS_URL", url);
	if (order->staged) {
		char *hex = text_hex(revision.data, revision.len);

		assignments_default(environment, "KVYARD_MODEL_PATH",
		                    staging_entry(order->staged, 0));
		assignments_default(environment, "KVYARD_MODEL_REVISION", hex);
		free(hex);
	}
	launcher_share_socket(order->launcher, url + strlen("unix://"));
}

static bool prepare_launch(struct launch *launch, const struct launch_order *order,
                           struct error *error)
{
	struct vllm_connector *connector = xcalloc(1, sizeof(*connector));

	connector->model = xstrdup(order->spec->name);
	launch->state = connector;
	offer_connector(&launch->command.environment, order);
	return generic_engine_ops.launch(launch, order, error);
}

static void finish(struct launch *launch)
{
	struct vllm_connector *connector = launch->state;

	free(connector->model);
	free(connector->refusal);
	free(connector);
}

/* Blanks any grant in the line. */
static void read_line(struct launch *launch, char *line)
{
	struct vllm_connector *connector = launch->state;

	for (char *at = line; (at = strstr(at, GRANT_PREFIX));) {
		at += strlen(GRANT_PREFIX);
		memset(at, '*', strspn(at, "0123456789abcdef"));
	}
	/* Later lines may quote a prompt. */
	if (connector->settled)
		return;
	const char *refusal = strstr(line, REFUSAL);
	if (refusal && !connector->refusal) {
		connector->refusal = xformat("%.300s", refusal + strlen(REFUSAL));
		text_make_printable(connector->refusal);
	}
	connector->accepted |= strstr(line, ACCEPTANCE) != NULL;
}

/* Says in the log and in `model logs` whether it shares blocks. */
static void on_ready(struct launch *launch, struct log_buffer *logs)
{
	struct vllm_connector *connector = launch->state;

	connector->settled = true;
	if (connector->accepted) {
		log_info("model %s: vLLM shares its KV blocks", connector->model);
		return;
	}
	char *line =
		xformat("kvyard: vLLM runs without the block store: %s",
	                connector->refusal ? connector->refusal
	                                   : "its environment lacks the Python package kvyard, or "
	                                     "VLLM_PLUGINS leaves that out");
	log_warn("model %s: %s", connector->model, line + strlen("kvyard: "));
	log_buffer_add(logs, line);
	free(line);
}

/* So that nothing in the body takes the place of the header. */
static void seal_body(struct engine_request *request)
{
	/* The frontend has checked that it is an object with a member. */
	const char *end = memrchr(request->body, '}', request->body_size);

	if (!end)
		return;
	size_t kept = (size_t)(end - request->body);
	request->body = xreallocarray(request->body, kept + sizeof(SEAL), 1);
	memcpy(request->body + kept, SEAL, sizeof(SEAL));
	request->body_size = kept + strlen(SEAL);
}

static void prepare_request(const struct launch *launch, struct engine_request *request)
{
	const struct vllm_connector *connector = launch->state;
	const Kvy__InferRequest *message = request->message;

	if (!connector->accepted || *message->content_type)
		return;
	seal_body(request);
	if (*message->connector_domain &&
	    block_service_grant(request->blocks, message->tenant_id.data, message->connector_domain,
	                        request->grant))
		words_add(&request->headers,
		          xformat(HEADER_CONNECTOR_GRANT ": %s", request->grant));
}

static const struct engine_gauges gauges = {"/metrics", "vllm:num_requests_running",
                                            "vllm:num_requests_waiting"};

const struct engine_ops vllm_engine_ops = {
	.gauges = &gauges,
	.launch = prepare_launch,
	.finish = finish,
	.read_line = read_line,
	.ready = on_ready,
	.prepare_request = prepare_request,
};
