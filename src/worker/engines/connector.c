#include "worker/engines/connector.h"
#include "base/log.h"
#include "base/text.h"
#include "worker/engines/environment.h"

#include <string.h>
#include <unistd.h>

#define ACCEPTANCE "kvyard connector: on"
#define REFUSAL "kvyard connector: off: "
#define GRANT_PREFIX "kvg_"
/* vLLM prefers the body's session_id to the header, and of two members the last. */
#define SEAL ",\"session_id\":null}"

void connector_offer(struct vllm_connector *connector, struct words *environment,
                     const struct launcher *launcher, const struct launch_order *order)
{
	const char *url = block_service_local_url(launcher->host->blocks);
	const ProtobufCBinaryData revision = order->spec->revision;

	connector->model = xstrdup(order->spec->name);
	/* The version of what the two say to each other. */
	environment_default(environment, "KVYARD_CONNECTOR", "1");
	environment_default(environment, "KVYARD_BLOCKS_URL", url);
	if (order->staged) {
		char *hex = text_hex(revision.data, revision.len);

		environment_default(environment, "KVYARD_MODEL_PATH",
		                    staging_entry(order->staged, 0));
		environment_default(environment, "KVYARD_MODEL_REVISION", hex);
		free(hex);
	}
	if (launcher->has_user && chown(url + strlen("unix://"), launcher->user.uid, -1) != 0)
		log_warn("cannot open %s to the engines' user: %m", url);
}

void connector_hear(struct vllm_connector *connector, char *line)
{
	if (!connector->model)
		return;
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

void connector_settle(struct vllm_connector *connector, struct log_buffer *logs)
{
	connector->settled = true;
	if (connector->accepted)
		log_info("model %s: vLLM shares its KV blocks", connector->model);
	if (!connector->model || connector->accepted)
		return;
	char *line =
		xformat("kvyard: vLLM runs without the block store: %s",
	                connector->refusal ? connector->refusal
	                                   : "its environment lacks the Python package kvyard, or "
	                                     "VLLM_PLUGINS leaves that out");
	log_warn("model %s: %s", connector->model, line + strlen("kvyard: "));
	log_buffer_add(logs, line);
	free(line);
}

void connector_finish(struct vllm_connector *connector)
{
	free(connector->model);
	free(connector->refusal);
}

static bool takes_grants(const struct vllm_connector *connector, const Kvy__InferRequest *request)
{
	return connector->accepted && !*request->content_type;
}

bool connector_wants_grant(const struct vllm_connector *connector, const Kvy__InferRequest *request)
{
	return takes_grants(connector, request) && *request->connector_domain;
}

void *connector_seal_body(const struct vllm_connector *connector, const Kvy__InferRequest *request,
                          void *body, size_t *size)
{
	/* The frontend has checked that it is an object with a member. */
	const char *end = takes_grants(connector, request) ? memrchr(body, '}', *size) : NULL;

	if (!end)
		return body;
	size_t kept = (size_t)(end - (char *)body);
	char *sealed = xreallocarray(body, kept + sizeof(SEAL), 1);
	memcpy(sealed + kept, SEAL, sizeof(SEAL));
	*size = kept + strlen(SEAL);
	return sealed;
}
