/* A CA for tests, and members whose certificates are valid for any span of days. */
#pragma once

#include "base/tls.h"

struct test_authority {
	EVP_PKEY *key;
	X509 *certificate;
	char *pem;
};

void authority_init(struct test_authority *authority);
void authority_finish(struct test_authority *authority);
/* For that member and 127.0.0.1, from first_day to last_day after today. It trusts `trusted`. */
struct tls *authority_admit(const struct test_authority *authority,
                            const struct test_authority *trusted, const char *member, int first_day,
                            int last_day);
