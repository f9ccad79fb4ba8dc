/*
 * vLLM, and the worker's side of its connector in python/. The worker offers the connector through
 * the environment and leaves the command alone, so a vLLM without the package starts all the same.
 * The connector accepts in a line of output, and only then do requests bring grants. It
 * reports its layout and speed in further lines. That of 0.1.0 does not, and takes a grant alone.
 */
#include "base/log.h"
#include "base/text.h"
#include "worker/engines/assignments.h"
#include "worker/engines/engine_ops.h"

#include <jansson.h>
#include <string.h>

/* vLLM hands it to a connector, and unlike the body never quotes it in an error. */
#define HEADER_CONNECTOR_GRANT "X-Session-ID"
#define ACCEPTANCE "kvyard connector: on"
#define REFUSAL "kvyard connector: off: "
#define GRANT_PREFIX "kvg_"
/* vLLM prefers the body's session_id to the header, and of two members the last. */
#define SEAL ",\"session_id\":null}"
#define PREFILL_SEAL                                                                               \
	",\"max_tokens\":1,\"max_completion_tokens\":1,\"min_tokens\":0,\"n\":1,"                  \
	"\"use_beam_search\":false,\"stream\":false,\"stream_options\":null" SEAL
/* vLLM's first request is slow for reasons of its own, so a short one comes before the timed. */
static const struct warm_up {
	int prompt_tokens, answer_tokens;
} warm_ups[] = {{16, 1}, {512, 8}};

struct vllm_connector {
	char *model;
	char *refusal;
	char *report_mark; /* a secret, since other lines may quote a prompt */
	bool accepted, settled, reports;
	size_t warm_ups;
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
	connector->report_mark = random_secret("kvyard report ");
	assignments_default(&launch->command.environment, "KVYARD_REPORT_MARK",
	                    connector->report_mark);
	offer_connector(&launch->command.environment, order);
	return generic_engine_ops.launch(launch, order, error);
}

static void finish(struct launch *launch)
{
	struct vllm_connector *connector = launch->state;

	free(connector->model);
	free(connector->refusal);
	free(connector->report_mark);
	free(connector);
}

static void blank_grants(char *line)
{
	for (char *at = line; (at = strstr(at, GRANT_PREFIX));) {
		at += strlen(GRANT_PREFIX);
		memset(at, '*', strspn(at, "0123456789abcdef"));
	}
}

static void read_verdict(struct vllm_connector *connector, const char *line)
{
	const char *refusal = strstr(line, REFUSAL);
	if (refusal && !connector->refusal) {
		connector->refusal = xformat("%.300s", refusal + strlen(REFUSAL));
		text_make_printable(connector->refusal);
	}
	connector->accepted |= strstr(line, ACCEPTANCE) != NULL;
}

/* A report may follow another process's unfinished line, which is kept. */
static bool take_report(struct vllm_connector *connector, char *line, struct engine_report *report)
{
	char *mark = strstr(line, connector->report_mark);

	if (!mark)
		return false;
	const char *json = mark + strlen(connector->report_mark);
	*mark = '\0';
	if (!engine_report_read(json, strlen(json), report))
		return false;
	connector->reports = true;
	if (*report->no_reuse)
		connector->accepted = false;
	return true;
}

static bool read_line(struct launch *launch, char *line, struct engine_report *report)
{
	struct vllm_connector *connector = launch->state;
	bool is_report = take_report(connector, line, report);

	blank_grants(line);
	/* Later lines may quote a prompt. */
	if (!connector->settled)
		read_verdict(connector, line);
	return is_report;
}

/* The connector times these. A replica that only prefills would otherwise never be chosen. */
static char *warm_up(struct launch *launch)
{
	struct vllm_connector *connector = launch->state;

	if (!connector->reports || connector->warm_ups == COUNT_OF(warm_ups))
		return NULL;
	json_t *prompt = json_array();
	const struct warm_up next = warm_ups[connector->warm_ups++];

	/* Ids that every vocabulary has, and no prefix in common with the other prompt. */
	for (int i = 0; i < next.prompt_tokens; i++)
		json_array_append_new(prompt, json_integer(32 + (next.prompt_tokens + i) % 89));
	json_t *body = json_pack("{so si sb si ss}", "prompt", prompt, "max_tokens",
	                         next.answer_tokens, "ignore_eos", true, "truncate_prompt_tokens",
	                         -1, "cache_salt", "kvyard warm-up");
	char *text = json_dumps(body, JSON_COMPACT);
	json_decref(body);
	return text;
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

/* So that nothing in the body takes the place of the header, and a prefiller stops at once. */
static void seal_body(struct engine_request *request)
{
	const char *seal = request->message->prefill_only ? PREFILL_SEAL : SEAL;
	/* The frontend has checked that it is an object with a member. */
	const char *end = memrchr(request->body, '}', request->body_size);

	if (!end)
		return;
	size_t kept = (size_t)(end - request->body);
	request->body = xreallocarray(request->body, kept + strlen(seal) + 1, 1);
	memcpy(request->body + kept, seal, strlen(seal) + 1);
	request->body_size = kept + strlen(seal);
}

/* As python/kvyard/vllm/_ticket.py reads it. */
static char *ticket_header(const struct engine_request *request)
{
	const Kvy__InferRequest *message = request->message;
	const char *role = message->watch_ticket   ? "warm"
	                   : message->prefill_only ? "prefill"
	                   : message->split        ? "decode"
	                                           : "";

	return xformat(HEADER_CONNECTOR_GRANT ": %s;role=%s;text=%u",
	               *request->grant ? request->grant : "none", role,
	               (unsigned)message->text_bytes);
}

static void prepare_request(const struct launch *launch, struct engine_request *request)
{
	const struct vllm_connector *connector = launch->state;
	const Kvy__InferRequest *message = request->message;

	if (!connector->accepted || *message->content_type)
		return;
	seal_body(request);
	bool granted = *message->connector_domain &&
	               block_service_grant(request->blocks, message->tenant_id.data,
	                                   message->connector_domain, request->grant);

	/* Also with no grant, or the body's vllm_xargs could bring a ticket. */
	if (connector->reports)
		words_add(&request->headers, ticket_header(request));
	else if (granted)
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
	.warm_up = warm_up,
	.ready = on_ready,
	.prepare_request = prepare_request,
};
