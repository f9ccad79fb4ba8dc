/* Makes keys and certificates. Each is a PEM text, for the caller to free. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

#include <protobuf-c/protobuf-c.h>

#define AUTHORITY_LIFETIME (HOUR * 24 * 365 * 20)

struct authority {
	const char *certificate;
	const char *key;
};

char *key_new(void);
/* DER, for the caller to free; empty for a damaged key. */
ProtobufCBinaryData key_public(const char *key);
/* The certificate of a new CA. */
char *certificate_self_sign(const char *key);

struct subject_names {
	const char *member;
	const char *hosts; /* names and IP addresses, separated by commas; or NULL */
};

/* Good for both ends of a connection. */
char *certificate_issue(const struct authority *authority, ProtobufCBinaryData public_key,
                        struct subject_names names, kvy_duration lifetime, struct error *error);
/* The same for a new key, which goes to *key even on a failure. */
char *certificate_issue_with_key(const struct authority *authority, char **key,
                                 struct subject_names names, kvy_duration lifetime,
                                 struct error *error);
