/*
 * OpenSSL's socket BIO raises SIGPIPE, and makes a system call or two for each record of 16 KiB.
 * The BIO here moves many records a call, through buffers that an idle connection gives back.
 */
#include "link/cipher.h"
#include "base/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>
#include <sys/param.h>

#define RECORD_SIZE ((size_t)SSL3_RT_MAX_PLAIN_LENGTH)
#define RECORD_OVERHEAD ((size_t)512) /* with room for a key update before it */
#define BUFFER_SIZE (16 * (RECORD_SIZE + RECORD_OVERHEAD))

struct cipher_span {
	size_t start, end;
};

struct cipher {
	int fd;
	SSL *session;
	BIO_METHOD *method; /* its own, since libkvyard has no global state */
	uint8_t *buffers;   /* the input's, then the output's; or NULL */
	struct cipher_span in, out;
	size_t sealed;    /* plain bytes that the output stands for */
	enum flow socket; /* what came of the last step on it */
	bool spoke, failed;
	char *failure;
};

static size_t length_of(struct cipher_span span)
{
	return span.end - span.start;
}

static bool have_buffers(struct cipher *cipher)
{
	if (!cipher->buffers)
		cipher->buffers = malloc(2 * BUFFER_SIZE);
	return cipher->buffers != NULL;
}

static enum flow flush(struct cipher *cipher)
{
	while (length_of(cipher->out)) {
		struct iovec run = {cipher->buffers + BUFFER_SIZE + cipher->out.start,
		                    length_of(cipher->out)};
		size_t moved;
		enum flow flow = socket_send(cipher->fd, &run, 1, &moved);

		if (flow != FLOW_DONE)
			return flow;
		cipher->out.start += moved;
		cipher->spoke = true;
	}
	cipher->out = (struct cipher_span){0};
	return FLOW_DONE;
}

static int on_write(BIO *bio, const char *bytes, size_t size, size_t *written)
{
	struct cipher *cipher = BIO_get_data(bio);

	if (!have_buffers(cipher) || size > BUFFER_SIZE - cipher->out.end)
		return 0;
	memcpy(cipher->buffers + BUFFER_SIZE + cipher->out.end, bytes, size);
	cipher->out.end += size;
	*written = size;
	return 1;
}

static int on_read(BIO *bio, char *bytes, size_t size, size_t *taken)
{
	struct cipher *cipher = BIO_get_data(bio);

	BIO_clear_retry_flags(bio);
	if (!have_buffers(cipher))
		return 0;
	if (!length_of(cipher->in)) {
		cipher->in.start = 0;
		cipher->socket =
			socket_receive(cipher->fd, &(struct iovec){cipher->buffers, BUFFER_SIZE}, 1,
		                       &cipher->in.end);
	}
	if (cipher->socket == FLOW_WANT_READ)
		BIO_set_retry_read(bio);
	*taken = MIN(size, length_of(cipher->in));
	memcpy(bytes, cipher->buffers + cipher->in.start, *taken);
	cipher->in.start += *taken;
	return *taken > 0;
}

/* OpenSSL flushes after each flight of the handshake, and after an alert. */
static long on_control(BIO *bio, int command, UNUSED long number, UNUSED void *pointer)
{
	struct cipher *cipher = BIO_get_data(bio);

	if (command != BIO_CTRL_FLUSH)
		return 0;
	BIO_clear_retry_flags(bio);
	cipher->socket = flush(cipher);
	if (cipher->socket == FLOW_WANT_WRITE)
		BIO_set_retry_write(bio);
	return cipher->socket == FLOW_DONE;
}

struct cipher *cipher_create(int fd, SSL *session)
{
	struct cipher *cipher = session ? malloc(sizeof(*cipher)) : NULL;

	if (!cipher) {
		SSL_free(session);
		return NULL;
	}
	*cipher =
		(struct cipher){fd, session, .method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "link")};
	BIO *bio = cipher->method ? BIO_new(cipher->method) : NULL;
	if (!bio) {
		cipher_destroy(cipher);
		return NULL;
	}
	BIO_meth_set_write_ex(cipher->method, on_write);
	BIO_meth_set_read_ex(cipher->method, on_read);
	BIO_meth_set_ctrl(cipher->method, on_control);
	BIO_set_data(bio, cipher);
	SSL_set_bio(session, bio, bio);
	SSL_set_mode(session, SSL_MODE_RELEASE_BUFFERS);
	/* Or one read would last for as long as the other side kept sending key updates. */
	SSL_clear_mode(session, SSL_MODE_AUTO_RETRY);
	return cipher;
}

void cipher_destroy(struct cipher *cipher)
{
	if (!cipher)
		return;
	SSL_free(cipher->session);
	BIO_meth_free(cipher->method);
	free(cipher->buffers);
	free(cipher->failure);
	free(cipher);
}

static bool is_refusal(int reason)
{
	return reason == SSL_R_TLSV1_ALERT_UNKNOWN_CA ||
	       reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR ||
	       reason == SSL_R_SSLV3_ALERT_BAD_CERTIFICATE ||
	       reason == SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED;
}

static void explain(struct cipher *cipher)
{
	unsigned long code = ERR_peek_error();
	struct error error;

	tls_explain(cipher->session, &error);
	if (is_refusal(ERR_GET_REASON(code)))
		error_format(&error,
		             "it refused this member's certificate (%s); check both hosts' clocks, "
		             "and that the join file is this cluster's",
		             ERR_reason_error_string(code));
	cipher->failure = strdup(error.message);
}

/* OpenSSL says nothing to a client that speaks no TLS, which then cannot tell what is wrong. */
static void refuse_plaintext(struct cipher *cipher)
{
	uint8_t alert[] = {TLS_ALERT, 3, 3, 0, 2, SSL3_AL_FATAL, SSL_AD_PROTOCOL_VERSION};

	socket_send(cipher->fd, &(struct iovec){alert, sizeof(alert)}, 1, &(size_t){0});
}

/* Why a call on the session did not succeed. */
static enum flow stopped(struct cipher *cipher)
{
	if (cipher->socket == FLOW_WANT_READ && !length_of(cipher->out)) {
		free(cipher->buffers);
		cipher->buffers = NULL;
	}
	if (cipher->socket == FLOW_WANT_READ || cipher->socket == FLOW_WANT_WRITE)
		return cipher->socket;
	cipher->failed = true;
	explain(cipher);
	if (!cipher->spoke)
		refuse_plaintext(cipher);
	return FLOW_BROKEN;
}

static enum flow begin(struct cipher *cipher, size_t *moved)
{
	*moved = 0;
	cipher->socket = FLOW_DONE;
	if (cipher->failed)
		return FLOW_BROKEN;
	if (SSL_is_init_finished(cipher->session) || SSL_do_handshake(cipher->session) == 1)
		return FLOW_DONE;
	return stopped(cipher);
}

static bool seal(struct cipher *cipher, const struct iovec *runs, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		for (size_t at = 0, size; at < runs[i].iov_len; at += size) {
			size = MIN(runs[i].iov_len - at, RECORD_SIZE);
			if (size + RECORD_OVERHEAD > BUFFER_SIZE - cipher->out.end)
				return true;
			if (SSL_write(cipher->session, (uint8_t *)runs[i].iov_base + at,
			              (int)size) <= 0)
				return false;
			cipher->sealed += size;
		}
	}
	return true;
}

/* Bytes count as moved only once the socket has their records, so no caller has to flush. */
enum flow cipher_send(struct cipher *cipher, const struct iovec *runs, size_t count, size_t *moved)
{
	enum flow flow = begin(cipher, moved);

	if (flow != FLOW_DONE)
		return flow;
	if (!cipher->sealed && !seal(cipher, runs, count))
		return stopped(cipher);
	flow = flush(cipher);
	if (flow == FLOW_DONE) {
		*moved = cipher->sealed;
		cipher->sealed = 0;
	}
	return flow;
}

static enum flow unseal(struct cipher *cipher, uint8_t *bytes, size_t room, size_t *size)
{
	BIO *bio = SSL_get_rbio(cipher->session);

	BIO_clear_retry_flags(bio);
	if (SSL_read_ex(cipher->session, bytes, room, size))
		return FLOW_DONE;
	*size = 0;
	return cipher->socket == FLOW_DONE && BIO_should_read(bio) ? FLOW_MORE : stopped(cipher);
}

enum flow cipher_receive(struct cipher *cipher, const struct iovec *runs, size_t count,
                         size_t *moved)
{
	enum flow flow = begin(cipher, moved);

	for (size_t i = 0; i < count; i++) {
		for (size_t at = 0, size = 0; flow == FLOW_DONE && at < runs[i].iov_len;
		     at += size) {
			if (*moved && !cipher_has_input(cipher))
				return FLOW_DONE;
			flow = unseal(cipher, (uint8_t *)runs[i].iov_base + at,
			              runs[i].iov_len - at, &size);
			*moved += size;
		}
	}
	return *moved ? FLOW_DONE : flow;
}

bool cipher_has_input(const struct cipher *cipher)
{
	return cipher->failed || length_of(cipher->in) || SSL_pending(cipher->session);
}

bool cipher_peer_is_member(const struct cipher *cipher)
{
	return tls_peer_is_member(cipher->session);
}

const char *cipher_failure(const struct cipher *cipher)
{
	return cipher->failure;
}
