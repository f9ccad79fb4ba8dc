#include "base/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <time.h>

struct tls {
	SSL_CTX *context;
	pthread_mutex_t renewing; /* held to copy or replace the context's certificate */
};

X509 *tls_read_certificate(const char *pem)
{
	BIO *text = BIO_new_mem_buf(pem, -1);
	X509 *certificate = text ? PEM_read_bio_X509(text, NULL, NULL, NULL) : NULL;

	BIO_free(text);
	return certificate;
}

EVP_PKEY *tls_read_key(const char *pem)
{
	BIO *text = BIO_new_mem_buf(pem, -1);
	/* An empty passphrase, so that an encrypted key fails without a prompt. */
	EVP_PKEY *key = text ? PEM_read_bio_PrivateKey(text, NULL, NULL, "") : NULL;

	BIO_free(text);
	return key;
}

static bool trust(SSL_CTX *context, const char *authority, struct error *error)
{
	if (!authority)
		return SSL_CTX_set_default_verify_paths(context) ||
		       fail(error, "cannot read this host's trusted CAs");
	BIO *text = BIO_new_mem_buf(authority, -1);
	bool added = false;

	for (X509 *each; text && (each = PEM_read_bio_X509(text, NULL, NULL, NULL));
	     X509_free(each))
		added |= X509_STORE_add_cert(SSL_CTX_get_cert_store(context), each) == 1;
	BIO_free(text);
	ERR_clear_error();
	return added || fail(error, "the CA is not a PEM certificate");
}

static bool take_key(SSL_CTX *context, const char *pem, struct error *error)
{
	EVP_PKEY *key = tls_read_key(pem);
	bool taken = key && SSL_CTX_use_PrivateKey(context, key);

	EVP_PKEY_free(key);
	return taken || fail(error, "the TLS key is not a PEM private key");
}

bool tls_renew(struct tls *tls, const char *certificate, struct error *error)
{
	X509 *parsed = tls_read_certificate(certificate);

	pthread_mutex_lock(&tls->renewing);
	EVP_PKEY *key = SSL_CTX_get0_privatekey(tls->context);
	bool taken = parsed && key && X509_check_private_key(parsed, key) &&
	             SSL_CTX_use_certificate(tls->context, parsed);
	pthread_mutex_unlock(&tls->renewing);
	X509_free(parsed);
	ERR_clear_error();
	return taken || fail(error, "the certificate is damaged, or belongs to another key");
}

struct tls *tls_create(const struct tls_identity *identity, struct error *error)
{
	struct tls *tls = calloc(1, sizeof(*tls));

	if (!tls || !(tls->context = SSL_CTX_new(TLS_method()))) {
		error_format(error, "there is no memory for TLS");
		free(tls);
		return NULL;
	}
	pthread_mutex_init(&tls->renewing, NULL);
	SSL_CTX_set_min_proto_version(tls->context, TLS1_3_VERSION);
	SSL_CTX_set_ciphersuites(tls->context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:"
	                                       "TLS_CHACHA20_POLY1305_SHA256");
	SSL_CTX_set_options(tls->context, SSL_OP_CIPHER_SERVER_PREFERENCE);
	SSL_CTX_set_verify(tls->context, SSL_VERIFY_PEER, NULL);
	/* A resumed session would outlive its certificate. */
	SSL_CTX_set_num_tickets(tls->context, 0);
	if (trust(tls->context, identity->authority, error) &&
	    (!identity->key || (take_key(tls->context, identity->key, error) &&
	                        tls_renew(tls, identity->certificate, error))))
		return tls;
	ERR_clear_error();
	tls_destroy(tls);
	return NULL;
}

void tls_destroy(struct tls *tls)
{
	if (!tls)
		return;
	SSL_CTX_free(tls->context);
	pthread_mutex_destroy(&tls->renewing);
	free(tls);
}

static SSL *new_session(struct tls *tls)
{
	pthread_mutex_lock(&tls->renewing);
	SSL *session = SSL_new(tls->context);
	pthread_mutex_unlock(&tls->renewing);
	return session;
}

SSL *tls_accept(struct tls *tls)
{
	SSL *session = new_session(tls);

	if (session)
		SSL_set_accept_state(session);
	return session;
}

SSL *tls_dial(struct tls *tls, const char *host, const char *member)
{
	SSL *session = new_session(tls);
	char name[256];

	if (member && *member) {
		snprintf(name, sizeof(name), "%s" TLS_MEMBER_SUFFIX, member);
		host = name;
	}
	/* With an empty name OpenSSL would check none. It takes IP addresses here too. */
	if (!session || !*host || !SSL_set1_host(session, host)) {
		SSL_free(session);
		return NULL;
	}
	SSL_set_connect_state(session);
	return session;
}

bool tls_peer_is_member(const SSL *session)
{
	return SSL_get0_peer_certificate(session) && SSL_get_verify_result(session) == X509_V_OK;
}

void tls_explain_verification(long verification, struct error *error)
{
	const char *fault = X509_verify_cert_error_string(verification);
	char today[32];

	strftime(today, sizeof(today), "%F %T UTC",
	         gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
	if (verification == X509_V_ERR_CERT_NOT_YET_VALID ||
	    verification == X509_V_ERR_CERT_HAS_EXPIRED)
		error_format(error, "its %s; check this host's clock, which says %s", fault, today);
	else if (verification == X509_V_ERR_HOSTNAME_MISMATCH ||
	         verification == X509_V_ERR_IP_ADDRESS_MISMATCH)
		error_format(error,
		             "its certificate is not for this address (%s); use the address that "
		             "the admin advertised",
		             fault);
	else
		error_format(error,
		             "its certificate is not from a trusted CA (%s); use this cluster's "
		             "ca.pem or join file",
		             fault);
}

void tls_explain(const SSL *session, struct error *error)
{
	unsigned long code = ERR_peek_error();
	const char *reason = ERR_reason_error_string(code);

	if (SSL_get_verify_result(session) != X509_V_OK)
		tls_explain_verification(SSL_get_verify_result(session), error);
	else if (ERR_GET_REASON(code) == SSL_R_WRONG_VERSION_NUMBER)
		error_format(error, "the other side does not speak TLS; check the URL's scheme");
	else
		error_format(error, "TLS failed: %s", reason ? reason : "the connection closed");
	ERR_clear_error();
}
