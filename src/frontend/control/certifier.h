/* Keeps a frontend's own certificates fresh: for the direct link, and for the API. */
#pragma once

#include "base/settings.h"
#include "loop/loop.h"
#include "trust/join.h"

/* Sets settings->tls, which lasts as long as the result. */
struct certifier *certifier_create(struct loop *loop, struct settings *settings,
                                   const struct join *join, struct error *error);
void certifier_destroy(struct certifier *certifier); /* safe on NULL */

/* How old a certificate is when it is replaced, which leaves two thirds of its life to retry. */
static inline kvy_duration certificate_renewal_age(const struct settings *settings)
{
	return settings->certificate_lifetime / 3;
}
