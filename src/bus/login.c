/* Reaching a NATS server, proving who we are, and saying why that failed. */
#include "base/tls.h"
#include "base/words.h"
#include "bus/internal.h"
#include "bus/nkey.h"

#include <openssl/crypto.h>
#include <signal.h>
#include <string.h>

/* Also keeps the socket non-blocking, which tls_guard.c relies on. */
#define WRITE_TIMEOUT_MS 10000
#define ONCE_TIMEOUT_MS 5000
#define ONCE_ATTEMPTS 4 /* a challenge may have to be drawn again */

/* Older versions of nats.c free a list of OpenSSL's, which OpenSSL would free again at exit. */
__attribute__((constructor)) static void skip_openssl_cleanup(void)
{
	OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
}

static natsStatus give_jwt(char **jwt, UNUSED char **complaint, void *context)
{
	*jwt = xstrdup(((const struct bus_login *)context)->jwt);
	return NATS_OK;
}

static natsStatus sign(char **complaint, unsigned char **signature, int *size, const char *nonce,
                       void *context)
{
	const struct bus_login *login = context;
	uint8_t bytes[NKEY_SIGNATURE_SIZE];
	struct nkey key;

	nkey_read_user(login->seed, &key);
	nkey_sign(&key, nonce, bytes);
	/*
	 * nats.c before 3.8 would send it as empty, and give up for good after two such refusals.
	 */
	if (bytes[0] == 0) {
		*complaint = xstrdup("the challenge must be drawn again");
		return NATS_ERR;
	}
	*signature = memcpy(xmalloc(sizeof(bytes)), bytes, sizeof(bytes));
	*size = sizeof(bytes);
	return NATS_OK;
}

static bool set_identity(natsOptions *options, const struct bus_login *login, struct error *error)
{
	struct nkey key;

	if (!nkey_read_user(login->seed, &key))
		return fail(error, "the join file's nats_seed is damaged");
	char *user = nkey_public_text(&key);
	if (login->jwt)
		natsOptions_SetUserCredentialsCallbacks(options, give_jwt, (void *)login, sign,
		                                        (void *)login);
	else
		natsOptions_SetNKey(options, user, sign, (void *)login);
	free(user);
	return true;
}

/* The scheme alone would connect in plaintext. */
static bool set_tls(natsOptions *options, const struct bus_login *login, struct error *error)
{
	if (!strcasestr(login->url, "tls://"))
		return true;
	tls_guard_install();
	natsOptions_SetSecure(options, true);
	if (login->server_name)
		natsOptions_SetExpectedHostname(options, login->server_name);
	return !login->authority ||
	       natsOptions_SetCATrustedCertificates(options, login->authority) == NATS_OK ||
	       fail(error, "the CA of NATS is not a PEM certificate");
}

static bool set_servers(natsOptions *options, const char *list, struct error *error)
{
	struct words urls = {0};

	words_add_list(&urls, list);
	bool valid = urls.count > 0 && natsOptions_SetServers(options, (const char **)urls.items,
	                                                      (int)urls.count) == NATS_OK;
	/* With another server to turn to, a silent one is given up sooner. */
	natsOptions_SetPingInterval(options, urls.count > 1 ? 1500 : 5000);
	natsOptions_SetMaxPingsOut(options, 4);
	words_finish(&urls);
	return valid || fail(error, "there is no URL");
}

/* nats.c takes an interrupted poll() for a lost connection, so its threads inherit this mask. */
static sigset_t block_signals(void)
{
	sigset_t handled, before;

	sigemptyset(&handled);
	sigaddset(&handled, SIGCHLD);
	sigaddset(&handled, SIGHUP);
	sigaddset(&handled, SIGINT);
	sigaddset(&handled, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &handled, &before);
	return before;
}

natsOptions *login_options(const struct bus_login *login, struct error *error)
{
	sigset_t signals = block_signals();
	natsOptions *options;

	if (natsOptions_Create(&options) != NATS_OK)
		abort();
	pthread_sigmask(SIG_SETMASK, &signals, NULL);
	natsOptions_SetWriteDeadline(options, WRITE_TIMEOUT_MS);
	/* What a server believes its address to be may not reach it from here. */
	natsOptions_SetIgnoreDiscoveredServers(options, true);
	if (set_servers(options, login->url, error) && set_identity(options, login, error) &&
	    set_tls(options, login, error))
		return options;
	natsOptions_Destroy(options);
	return NULL;
}

natsStatus login_connect(natsConnection **connection, natsOptions *options, struct error *error)
{
	sigset_t signals = block_signals();
	natsStatus status = natsConnection_Connect(connection, options);
	const char *detail = nats_GetLastError(NULL);
	const char *handshake = detail ? strstr(detail, "handshake error: ") : NULL;
	long verification = handshake ? strtol(strchr(handshake, ':') + 1, NULL, 10) : 0;

	pthread_sigmask(SIG_SETMASK, &signals, NULL);
	if (status == NATS_CONNECTION_AUTH_FAILED)
		error_format(error, LOGIN_REFUSED);
	else if (verification > 0)
		tls_explain_verification(verification, error);
	else if (status == NATS_SECURE_CONNECTION_WANTED)
		error_format(error, "the server has no TLS, and the URL asks for it");
	else if (status != NATS_OK)
		error_format(error, "%s", handshake ? handshake : natsStatus_GetText(status));
	return verification > 0 ? NATS_CONNECTION_AUTH_FAILED : status;
}

natsStatus login_once(natsConnection **connection, const struct bus_login *login,
                      struct error *error)
{
	natsOptions *options = login_options(login, error);
	natsStatus status = NATS_ERR;

	if (!options)
		return NATS_CONNECTION_AUTH_FAILED;
	natsOptions_SetTimeout(options, ONCE_TIMEOUT_MS);
	natsOptions_SetAllowReconnect(options, false);
	for (int attempt = 0; status == NATS_ERR && attempt < ONCE_ATTEMPTS; attempt++)
		status = login_connect(connection, options, error);
	natsOptions_Destroy(options);
	return status;
}
