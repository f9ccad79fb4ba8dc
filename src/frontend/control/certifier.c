#include "frontend/control/certifier.h"
#include "base/digest.h"
#include "base/endpoint.h"
#include "base/file.h"
#include "base/log.h"
#include "base/net.h"
#include "base/words.h"
#include "http/https.h"
#include "trust/issuer.h"

#include <string.h>

#define LOOPBACK_HOSTS "localhost,127.0.0.1,::1"
#define MIN_LIFETIME (3 * SECOND)
#define REREAD_PERIOD (10 * SECOND)

struct certifier {
	struct settings *settings;
	const struct join *join;
	char *key;
	ProtobufCBinaryData public_key;
	char *hosts;
	struct digest files; /* of what --tls-cert and --tls-key held when last tried */
	struct timer *renewal, *reread;
};

static bool add_hosts(struct words *hosts, const char *list, struct error *error)
{
	struct words given = {0};
	struct host_port address;
	bool valid = true;

	words_add_list(&given, list);
	for (size_t i = 0; i < given.count && valid; i++) {
		valid = net_parse(given.items[i], "0", &address, error);
		if (valid && !net_is_wildcard(address.host))
			words_add(hosts, xstrdup(address.host));
	}
	words_finish(&given);
	return valid;
}

static bool find_hosts(struct certifier *certifier, struct error *error)
{
	struct words hosts = {0};
	bool valid = add_hosts(&hosts, LOOPBACK_HOSTS, error) &&
	             add_hosts(&hosts, certifier->join->advertise, error) &&
	             add_hosts(&hosts, certifier->settings->listen, error) &&
	             add_hosts(&hosts, certifier->settings->advertise, error);

	certifier->hosts = words_join(hosts.items, hosts.count, ",");
	words_finish(&hosts);
	return valid;
}

static void warn_if_nameless(const struct certifier *certifier)
{
	const struct settings *settings = certifier->settings;
	struct host_port address;

	if (strcmp(certifier->hosts, LOOPBACK_HOSTS) == 0 && !settings->tls_cert &&
	    net_parse(settings->listen, NULL, &address, &(struct error){0}) &&
	    net_is_wildcard(address.host) && encryption_is_needed(settings, address.host))
		log_warn("other hosts will refuse the API's certificate, which is only for "
		         "localhost; give --advertise the names that they dial");
}

static bool renew(struct certifier *certifier, struct error *error)
{
	struct settings *settings = certifier->settings;
	const struct authority authority = issuer_authority(certifier->join);
	char *certificate =
		certificate_issue(&authority, certifier->public_key,
	                          (struct subject_names){JOIN_FRONTEND, certifier->hosts},
	                          settings->certificate_lifetime, error);
	const struct tls_identity identity = {authority.certificate, certificate, certifier->key};
	bool renewed = certificate &&
	               (settings->tls ? tls_renew(settings->tls, certificate, error)
	                              : (settings->tls = tls_create(&identity, error)) != NULL) &&
	               (settings->tls_cert || https_use(certificate, certifier->key, error));

	free(certificate);
	return renewed;
}

static bool reread(struct certifier *certifier, struct error *error)
{
	char *chain = file_read(certifier->settings->tls_cert, MIB, NULL, error);
	char *key = chain ? file_read(certifier->settings->tls_key, MIB, NULL, error) : NULL;
	bool read = key != NULL;

	if (read) {
		const struct digest parts[] = {digest_of(chain, strlen(chain)),
		                               digest_of(key, strlen(key))};
		const struct digest files = digest_of(parts, sizeof(parts));

		read = digest_matches(&certifier->files, files.bytes, DIGEST_SIZE) ||
		       https_use(chain, key, error);
		certifier->files = files;
	}
	free(key);
	free(chain);
	return read || fail_within(error, "--tls-cert and --tls-key");
}

static void on_renewal_due(void *certifier)
{
	struct error error;

	if (!renew(certifier, &error))
		log_warn("%s", error.message);
}

static void on_reread_due(void *certifier)
{
	struct error error;

	if (!reread(certifier, &error))
		log_warn("%s; the earlier certificate stays in use", error.message);
}

static bool check(const struct settings *settings, struct error *error)
{
	if (!settings->tls_cert != !settings->tls_key)
		return fail(error, "--tls-cert and --tls-key go together");
	return (settings->certificate_lifetime >= MIN_LIFETIME &&
	        settings->certificate_lifetime <= AUTHORITY_LIFETIME) ||
	       fail(error, "--certificate-lifetime must be between 3s and 20 years");
}

struct certifier *certifier_create(struct loop *loop, struct settings *settings,
                                   const struct join *join, struct error *error)
{
	struct certifier *certifier = xcalloc(1, sizeof(*certifier));

	certifier->settings = settings;
	certifier->join = join;
	certifier->key = key_new();
	certifier->public_key = key_public(certifier->key);
	certifier->renewal = timer_new(loop, on_renewal_due, certifier);
	certifier->reread = timer_new(loop, on_reread_due, certifier);
	if (!check(settings, error) || !find_hosts(certifier, error) || !renew(certifier, error) ||
	    (settings->tls_cert && !reread(certifier, error))) {
		certifier_destroy(certifier);
		return NULL;
	}
	warn_if_nameless(certifier);
	timer_every(certifier->renewal, certificate_renewal_age(settings));
	if (settings->tls_cert)
		timer_every(certifier->reread, REREAD_PERIOD);
	return certifier;
}

void certifier_destroy(struct certifier *certifier)
{
	if (!certifier)
		return;
	https_finish();
	tls_destroy(certifier->settings->tls);
	certifier->settings->tls = NULL;
	timer_free(certifier->renewal);
	timer_free(certifier->reread);
	free(certifier->hosts);
	free(certifier->public_key.data);
	free(certifier->key);
	free(certifier);
}
