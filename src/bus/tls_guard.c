/*
 * Before 3.11, nats.c reads and writes one TLS session from two threads at once, which OpenSSL
 * does not allow; and it shakes hands with no deadline. It gives no access to the session, so this
 * program defines the functions that it calls, and passes them on under a lock. A call from
 * anywhere else, such as libcurl, goes straight through.
 */
#include "bus/internal.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <openssl/ssl.h>
#include <sys/param.h>
#include <sys/socket.h>

#if NATS_VERSION_NUMBER >= 0x030b00

void tls_guard_install(void)
{
}

#else

#define HANDSHAKE_SECONDS 5
#define EXPORTED __attribute__((visibility("default")))
#define CALLER __builtin_return_address(0)

static struct {
	__typeof__(SSL_read) *read;
	__typeof__(SSL_write) *write;
	__typeof__(SSL_get_error) *get_error;
	__typeof__(SSL_do_handshake) *do_handshake;
} openssl;

/* Where the object that holds nats.c is mapped. Empty until the guard is installed. */
static atomic_uintptr_t nats_start, nats_end;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
/* The cause of this thread's last result, which the other thread's next call would overwrite. */
static _Thread_local int last_cause;

__attribute__((constructor)) static void find_openssl(void)
{
	openssl.read = dlsym(RTLD_NEXT, "SSL_read");
	openssl.write = dlsym(RTLD_NEXT, "SSL_write");
	openssl.get_error = dlsym(RTLD_NEXT, "SSL_get_error");
	openssl.do_handshake = dlsym(RTLD_NEXT, "SSL_do_handshake");
}

static int note_if_nats(struct dl_phdr_info *object, UNUSED size_t size, void *context)
{
	uintptr_t inside = (uintptr_t)context, start = UINTPTR_MAX, end = 0;

	for (size_t i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];

		if (segment->p_type != PT_LOAD)
			continue;
		start = MIN(start, object->dlpi_addr + segment->p_vaddr);
		end = MAX(end, object->dlpi_addr + segment->p_vaddr + segment->p_memsz);
	}
	if (inside < start || inside >= end)
		return 0;
	nats_start = start;
	nats_end = end;
	return 1;
}

void tls_guard_install(void)
{
	/* The address of one of its functions could be that of a stub in this program. */
	if (!dl_iterate_phdr(note_if_nats, (void *)nats_GetVersion()))
		abort();
}

/* A static nats.c shares its object with the direct link, whose sessions have no such data. */
static bool is_guarded(const SSL *session, const void *caller)
{
	return (uintptr_t)caller >= nats_start && (uintptr_t)caller < nats_end &&
	       SSL_get_app_data(session);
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
	if (!is_guarded(ssl, CALLER))
		return openssl.read(ssl, buf, num);
	pthread_mutex_lock(&turn);
	return end_turn(ssl, openssl.read(ssl, buf, num));
}

EXPORTED int SSL_write(SSL *ssl, const void *buf, int num)
{
	if (!is_guarded(ssl, CALLER))
		return openssl.write(ssl, buf, num);
	pthread_mutex_lock(&turn);
	return end_turn(ssl, openssl.write(ssl, buf, num));
}

EXPORTED int SSL_do_handshake(SSL *s)
{
	const struct timeval timeout = {.tv_sec = HANDSHAKE_SECONDS};

	if (!is_guarded(s, CALLER))
		return openssl.do_handshake(s);
	setsockopt(SSL_get_fd(s), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	int result = openssl.do_handshake(s);
	last_cause = openssl.get_error(s, result);
	return result;
}

EXPORTED int SSL_get_error(const SSL *s, int ret_code)
{
	return is_guarded(s, CALLER) ? last_cause : openssl.get_error(s, ret_code);
}

#endif
