/*
 * Before 3.11, nats.c reads and writes one TLS session from two threads at once, which OpenSSL
 * does not allow; and it shakes hands with no deadline. It gives no access to the session, so this
 * program defines the functions that it calls, and passes them on under a lock. nats.c marks its
 * sessions with application data; any other goes straight through.
 */
#include "bus/internal.h"

#include <dlfcn.h>
#include <errno.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#define HANDSHAKE_SECONDS 5
#define EXPORTED __attribute__((visibility("default")))

static struct {
	__typeof__(SSL_read) *read;
	__typeof__(SSL_write) *write;
	__typeof__(SSL_get_error) *get_error;
	__typeof__(SSL_do_handshake) *do_handshake;
} openssl;

static atomic_bool installed;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
/* The cause of this thread's last result, which the other thread's next call would overwrite. */
static _Thread_local int last_cause;

__attribute__((constructor)) static void find_openssl(void)
{
	/* nats.c frees a list of OpenSSL's, which OpenSSL would free again at exit. */
	OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
	openssl.read = dlsym(RTLD_NEXT, "SSL_read");
	openssl.write = dlsym(RTLD_NEXT, "SSL_write");
	openssl.get_error = dlsym(RTLD_NEXT, "SSL_get_error");
	openssl.do_handshake = dlsym(RTLD_NEXT, "SSL_do_handshake");
}

void tls_guard_install(void)
{
	installed = true;
}

static bool is_guarded(const SSL *session)
{
	return installed && SSL_get_app_data(session);
}

static int end_turn(const SSL *session, int result)
{
	int number = errno;

	last_cause = openssl.get_error(session, result);
	pthread_mutex_unlock(&turn);
	errno = number;
	return result;
}

EXPORTED int SSL_read(SSL *ssl, void *buf, int num)
{
	if (!is_guarded(ssl))
		return openssl.read(ssl, buf, num);
	pthread_mutex_lock(&turn);
	return end_turn(ssl, openssl.read(ssl, buf, num));
}

EXPORTED int SSL_write(SSL *ssl, const void *buf, int num)
{
	if (!is_guarded(ssl))
		return openssl.write(ssl, buf, num);
	pthread_mutex_lock(&turn);
	return end_turn(ssl, openssl.write(ssl, buf, num));
}

EXPORTED int SSL_do_handshake(SSL *s)
{
	const struct timeval timeout = {.tv_sec = HANDSHAKE_SECONDS};

	if (!is_guarded(s))
		return openssl.do_handshake(s);
	setsockopt(SSL_get_fd(s), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	int result = openssl.do_handshake(s);
	last_cause = openssl.get_error(s, result);
	return result;
}

EXPORTED int SSL_get_error(const SSL *s, int ret_code)
{
	return is_guarded(s) ? last_cause : openssl.get_error(s, ret_code);
}
