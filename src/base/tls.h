/* TLS under the cluster's own CA. Safe on any thread, and in libkvyard. */
#pragma once

#include "base/error.h"

#include <openssl/types.h>

/* A member's certificate has its name before this, beside the hosts that the admin gave it. */
#define TLS_MEMBER_SUFFIX ".member.kvyard"

/* PEM texts. A tenant's client has only the first, or NULL there for the host's trusted CAs. */
struct tls_identity {
	const char *authority;
	const char *certificate;
	const char *key;
};

struct tls *tls_create(const struct tls_identity *identity, struct error *error);
/* What it has made stays valid. Safe on NULL. */
void tls_destroy(struct tls *tls);
/* Takes a newer certificate for the same key. Open connections go on. */
bool tls_renew(struct tls *tls, const char *certificate, struct error *error);

/* Both leave the BIO and the handshake to the caller, and are NULL when memory runs out. */

/* Asks for the client's certificate. It may have none, but not a bad one. */
SSL *tls_accept(struct tls *tls);
/* The server must prove that it is this member or, when that is NULL or empty, this host. */
SSL *tls_dial(struct tls *tls, const char *host, const char *member);

bool tls_peer_is_member(const SSL *session);
/* Why a call on the session failed, and what to do. Call it at once, on the same thread. */
void tls_explain(const SSL *session, struct error *error);
/* The same for an X509_V_ERR code. */
void tls_explain_verification(long verification, struct error *error);

/* Each is NULL for a text that does not start with one. */
X509 *tls_read_certificate(const char *pem);
EVP_PKEY *tls_read_key(const char *pem);
