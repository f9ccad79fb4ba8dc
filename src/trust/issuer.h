/* Gives members their credentials, with what a frontend's join file holds. */
#pragma once

#include "bus/accounts.h"
#include "trust/certificate.h"
#include "trust/join.h"

#include "state.pb-c.h"

/* A member's way into NATS. Zeroed, it is empty. */
struct nats_user {
	char *public_key;
	char *seed;
	char *jwt; /* NULL where others run NATS */
};

/* For a frontend, node is NULL and edition FRONTEND_EDITION. */
struct nats_user nats_user_new(const char *nats_secret, const char *node, uint64_t edition);
void nats_user_finish(struct nats_user *user);
/* What the operator of another NATS deployment must add to its users. */
json_t *nats_user_entry(const struct nats_user *user, const char *node);

struct authority issuer_authority(const struct join *frontend);
/* For the caller to free. */
char *issuer_certify(const struct join *frontend, const Kvy__Node *node, kvy_duration lifetime,
                     struct error *error);
/*
 * Where a member listens that others reach at `host`: on every interface, unless that is loopback.
 */
char *issuer_listen_address(const char *host, const char *port);
