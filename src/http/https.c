#include "http/https.h"

#include <gnutls/abstract.h>
#include <microhttpd.h>
#include <string.h>

#define MAX_CHAIN 16

struct https_credentials {
	gnutls_pcert_st chain[MAX_CHAIN];
	unsigned length;
	gnutls_privkey_t key;
};

/*
 * GnuTLS passes its callback no context. A handshake may go on using what it was given, so that is
 * freed only at the next change.
 */
static struct https_credentials *current, *previous;

static void release(struct https_credentials *credentials)
{
	if (!credentials)
		return;
	for (unsigned i = 0; i < credentials->length; i++)
		gnutls_pcert_deinit(&credentials->chain[i]);
	gnutls_privkey_deinit(credentials->key);
	free(credentials);
}

static gnutls_datum_t datum_of(const char *text)
{
	return (gnutls_datum_t){(unsigned char *)text, (unsigned)strlen(text)};
}

/* Only this call of GnuTLS checks that the two belong together. */
static int check_pair(const gnutls_datum_t *chain, const gnutls_datum_t *key)
{
	gnutls_certificate_credentials_t trial;
	int code = gnutls_certificate_allocate_credentials(&trial);

	if (code < 0)
		return code;
	code = gnutls_certificate_set_x509_key_mem(trial, chain, key, GNUTLS_X509_FMT_PEM);
	gnutls_certificate_free_credentials(trial);
	return code;
}

bool https_use(const char *chain, const char *key, struct error *error)
{
	const gnutls_datum_t chain_text = datum_of(chain), key_text = datum_of(key);
	struct https_credentials *next = xcalloc(1, sizeof(*next));
	unsigned length = MAX_CHAIN;
	int code;

	if ((code = check_pair(&chain_text, &key_text)) < 0 ||
	    (code = gnutls_privkey_init(&next->key)) < 0 ||
	    (code = gnutls_privkey_import_x509_raw(next->key, &key_text, GNUTLS_X509_FMT_PEM, NULL,
	                                           0)) < 0 ||
	    (code = gnutls_pcert_list_import_x509_raw(next->chain, &length, &chain_text,
	                                              GNUTLS_X509_FMT_PEM, 0)) < 0) {
		release(next);
		return fail(error, "cannot use the certificate and its key: %s",
		            gnutls_strerror(code));
	}
	next->length = length;
	release(previous);
	previous = current;
	current = next;
	return true;
}

void https_finish(void)
{
	release(previous);
	release(current);
	previous = current = NULL;
}

static int choose(UNUSED gnutls_session_t session, UNUSED const gnutls_datum_t *issuers,
                  UNUSED int issuer_count, UNUSED const gnutls_pk_algorithm_t *algorithms,
                  UNUSED int algorithm_count, gnutls_pcert_st **chain, unsigned *length,
                  gnutls_privkey_t *key)
{
	*chain = current->chain;
	*length = current->length;
	*key = current->key;
	return 0;
}

const struct MHD_OptionItem *https_options(void)
{
	/* RSA key exchange would use the key whenever the client chose, even after it is freed. */
	static const struct MHD_OptionItem options[] = {
		{MHD_OPTION_HTTPS_CERT_CALLBACK, 0, (void *)choose},
		{MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2:-RSA"},
		{MHD_OPTION_END, 0, NULL},
	};

	return options;
}
