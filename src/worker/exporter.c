#include "worker/exporter.h"
#include "base/endpoint.h"
#include "base/log.h"
#include "http/https.h"
#include "http/reply.h"
#include "metrics/exposition.h"

#include <unistd.h>

struct exporter {
	struct worker_metrics *metrics;
	const struct join *join;
	struct http_server *server;
	bool secure;
	struct digest certificate;
};

static void admit(void *context, struct http_request *request)
{
	const struct exporter *exporter = context;
	struct digest key;

	http_bearer(request, &key);
	if (!metrics_key_matches(exporter->metrics->settings, &key)) {
		http_set_header(request, "WWW-Authenticate", "Bearer");
		http_reply_error(
			request, 401, "invalid_api_key", NULL,
			"send the worker's KVYARD_METRICS_KEY as 'Authorization: Bearer KEY'");
	} else if (strcmp(http_method(request), "GET") != 0 ||
	           strcmp(http_path(request), "/metrics") != 0) {
		http_reply_error(request, 404, "unknown_url", NULL, "there is only GET /metrics");
	}
}

static void handle(void *context, struct http_request *request)
{
	const struct exporter *exporter = context;
	const struct exhibit exhibit = {&exporter->metrics->samples, exporter->join->name};
	size_t size;

	worker_metrics_read(exporter->metrics);
	char *text = exposition_write(&exhibit, 1, &size);
	http_reply(request, 200, EXPOSITION_TYPE, text, size);
	free(text);
}

bool exporter_renew(struct exporter *exporter, const char *certificate, struct error *error)
{
	const struct digest digest = digest_of(certificate, strlen(certificate));

	/* Every table of tenants repeats it, and a handshake survives only one change. */
	if (!exporter || !exporter->secure ||
	    digest_matches(&exporter->certificate, digest.bytes, DIGEST_SIZE))
		return true;
	exporter->certificate = digest;
	return https_use(certificate, exporter->join->identity.key, error);
}

struct exporter *exporter_create(struct loop *loop, struct worker_metrics *metrics,
                                 const struct join *join, struct error *error)
{
	const struct settings *settings = metrics->settings;
	struct endpoint endpoint;

	if (!settings->metrics_key) {
		error_format(error, "--metrics-listen needs --metrics-key (KVYARD_METRICS_KEY), "
		                    "which scrapers then send as a bearer token");
		return NULL;
	}
	if (!endpoint_open(&endpoint, settings, settings->metrics_listen, NULL, error)) {
		error_prefix(error, "--metrics-listen");
		return NULL;
	}
	struct exporter *exporter = xmalloc(sizeof(*exporter));
	*exporter = (struct exporter){metrics, join, .secure = endpoint.tls != NULL};
	const struct http_handlers handlers = {admit, handle, exporter, .secure = exporter->secure};
	if (exporter_renew(exporter, join->identity.certificate, error))
		exporter->server = http_server_create(loop, endpoint.fd, &handlers, error);
	else
		close(endpoint.fd);
	if (exporter->server)
		log_info("serving metrics at %s://%s/metrics", exporter->secure ? "https" : "http",
		         endpoint_place(&endpoint));
	free(endpoint.address);
	if (exporter->server)
		return exporter;
	exporter_destroy(exporter);
	return NULL;
}

void exporter_destroy(struct exporter *exporter)
{
	if (!exporter)
		return;
	http_server_destroy(exporter->server);
	https_finish();
	free(exporter);
}
