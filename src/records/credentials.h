/*
 * Nodes' NATS credentials never expire, so a revoked one must be refused for ever. To bound that
 * list, credentials are issued in editions, and NATS refuses every edition below a floor. The floor
 * rises as far as the oldest credentials in use, and revocations below it are then forgotten.
 */
#pragma once

#include "base/words.h"
#include "records/records.h"

/* Until a cluster has revoked this many, all is of edition 1, which 0.1.0 takes for granted. */
#define REVOCATIONS_AN_EDITION 2048
#define MAX_LISTED_REVOCATIONS 8192
/* Room to replace the credentials that hold the floor down. The list must fit in a NATS message. */
#define SPARE_REVOCATIONS 2048

struct credentials {
	uint64_t revoked;  /* ever; it never falls */
	uint64_t revision; /* rises whenever that does, and never falls */
	uint64_t listed;   /* revocations at or above the floor */
	uint64_t floor;
	uint64_t edition;        /* of new credentials */
	uint64_t oldest_edition; /* in use */
	size_t erasable;         /* records */
};

struct credentials credentials_count(const struct records *records);
/* Adds the NATS users of the listed revocations. */
void credentials_list(const struct records *records, struct words *users);

/* False if the floor cannot rise. Otherwise *next is the record that raises it. */
bool credentials_raise_floor(const struct records *records, const struct credentials *credentials,
                             Kvy__RevocationFloor *next);
/* Whether it is the record of a removed node, with nothing left to say. */
bool credentials_is_erasable(const struct credentials *credentials, const Kvy__Node *node);

/* False, with the way out, if the list has no room for this node's credentials. */
bool credentials_may_revoke(const struct records *records, const struct credentials *credentials,
                            const Kvy__Node *node, struct error *error);
/*
 * Gives next the listed revocations of old, which may be NULL, and revokes old's own credentials
 * unless it was removed. The caller frees next's two arrays, whose texts stay old's.
 */
void credentials_supersede(const struct credentials *credentials, const Kvy__Node *old,
                           Kvy__Node *next);
