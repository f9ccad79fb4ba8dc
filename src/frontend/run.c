/* A frontend as a process: its directory, certificates, socket and signals. */
#include "frontend/run.h"
#include "base/endpoint.h"
#include "base/file.h"
#include "base/log.h"
#include "frontend/control/certifier.h"
#include "frontend/frontend.h"
#include "loop/drain.h"

#include <unistd.h>

static size_t count_requests(void *frontend)
{
	return frontend_count_requests(frontend);
}

static bool serve(struct frontend *frontend, struct loop *loop, const struct settings *settings,
                  struct error *error)
{
	struct endpoint api;

	if (!endpoint_open(&api, settings, settings->listen, NULL, error))
		return fail_within(error, "--listen (KVYARD_LISTEN)");
	bool secure = api.tls || settings->tls_cert;
	log_info("serving the API at %s://%s", secure ? "https" : "http", endpoint_place(&api));
	free(api.address);
	if (!frontend_serve(frontend, api.fd, secure, error))
		return false;
	loop_stop_on_signals(loop);
	loop_run(loop);
	frontend_drain(frontend);
	if (loop_was_signalled(loop))
		loop_drain(loop, count_requests, frontend, settings->drain_timeout);
	return frontend_check(frontend, error);
}

bool frontend_run(struct settings *settings, const struct join *join, struct error *error)
{
	int lock = directory_lock(settings->dir, error);

	if (lock < 0)
		return false;
	struct loop *loop = loop_create();
	struct certifier *certifier = certifier_create(loop, settings, join, error);
	struct frontend *frontend = certifier ? frontend_create(loop, settings, join, error) : NULL;
	bool served = frontend && serve(frontend, loop, settings, error);

	frontend_destroy(frontend);
	certifier_destroy(certifier);
	loop_destroy(loop);
	close(lock);
	return served;
}
