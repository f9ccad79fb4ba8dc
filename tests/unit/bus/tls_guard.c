#include "bus/internal.h"

#include <criterion/criterion.h>
#include <openssl/ssl.h>

/* As libcurl does it: SSL_connect() is not among the functions that the guard defines. */
Test(tls_guard, leaves_another_librarys_session_alone)
{
	SSL_CTX *context = SSL_CTX_new(TLS_client_method());
	SSL *session = SSL_new(context);

	tls_guard_install();
	SSL_set_app_data(session, context);
	SSL_set_bio(session, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
	cr_assert(SSL_get_error(session, SSL_connect(session)) == SSL_ERROR_WANT_READ);
	SSL_free(session);
	SSL_CTX_free(context);
}
