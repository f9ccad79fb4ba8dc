/*
 * Real block services on real sockets, in the test's process, with a scripted directory. With
 * RIG_LINK=tcp or tls a worker's local_url and data_url are both its port, and with RIG_LINK=shared
 * both are its Unix socket.
 */
#pragma once

#include "../link/authority.h"
#include "base/file.h"
#include "link/channel.h"
#include "worker/blocks/service.h"

#include <criterion/criterion.h>
#include <stdatomic.h>
#include <unistd.h>

#define RIG_WORKERS 3
#define RIG_RAM (32 * MIB)
#define MAX_SAMPLE 64
#define LONG_MS 120000

#define ALICE_KEY "alice's key"
#define BOB_KEY "bob's key"

#define assert_status(actual, expected)                                                            \
	do {                                                                                       \
		kvy_status status_ = (actual);                                                     \
		cr_assert_eq(status_, expected, "%s gave %s, not %s", #actual,                     \
		             kvy_status_name(status_), kvy_status_name(expected));                 \
	} while (0)

#define eventually(condition)                                                                      \
	for (kvy_time end_ = clock_now() + MINUTE; !(condition); usleep(2000))                     \
	cr_assert(clock_now() < end_, "never true: %s", #condition)

struct rig_tenant {
	const char *name;
	const char *key;
	uint64_t epoch;
	uint64_t max_bytes;
	uint32_t max_pins, max_writers;
};

/* What a worker is told when it asks who holds a chain. A count of 0 is all of it. */
struct rig_holder {
	const char *url;
	uint32_t count;
};

struct rig_worker {
	struct block_service *service;
	struct settings settings;
	char *local_url, *data_url, *peer_url;
	kvy_client *alice; /* on local_url */
	atomic_int locates;
	atomic_int unanswered_locate; /* the frontend is silent for this one, counted from 1 */
	struct rig_holder holders[3];
};

extern struct client_rig {
	struct rig_worker workers[RIG_WORKERS];
	struct rig_tenant alice, bob; /* rig_push_tenants() applies changes */
	atomic_bool frontend_silent;
	struct test_authority authority; /* these two only with TLS */
	struct tls *member;
} rig;

extern struct rig_worker *const w1, *const w2, *const w3;
extern const kvy_identity test_id;
extern const kvy_call patient;

/* At first w2 and w3 are told that w1 holds everything, and w1 that nobody does. */
void rig_start(void);
void rig_stop(void);
void rig_stop_worker(struct rig_worker *worker);
/* Uses the worker's settings, which a test may have changed. */
void rig_restart_worker(struct rig_worker *worker);
void rig_push_tenants(void);
void rig_set_holders(struct rig_worker *worker, struct rig_holder first, struct rig_holder second);
/* Ends the frontend's silence; all that it was asked meanwhile came from this worker. */
void rig_answer_locates(const struct rig_worker *worker);
/* Keeps the control loop still, so that a test can call the service in between. */
void rig_enter(void);
void rig_leave(void);
/* A client that rig_stop() closes. */
kvy_client *rig_client(const char *urls, const char *key);
struct peer_proof rig_proof(const struct rig_tenant *tenant);

/* A chain whose tokens and bytes follow from a seed. rig_stop() frees it. */
struct sample_chain {
	size_t count, size;
	kvy_block blocks[MAX_SAMPLE];
};

struct sample_chain *sample_new(uint32_t seed, size_t count, size_t size);
/* The same prefixes with zeroed buffers, to get into. */
struct sample_chain *sample_blank(const struct sample_chain *sample);
bool sample_is_blank(const struct sample_chain *sample);
void sample_put(kvy_client *client, struct sample_chain *sample);
kvy_status sample_lookup(kvy_client *client, const struct sample_chain *sample, size_t *found);
/* Gets it all with no generations, and compares every byte. */
void sample_expect(kvy_client *client, const struct sample_chain *sample);

/* As a member dials it. */
struct address rig_address(const char *url);

/* A bare link, for saying what libkvyard never would. */
extern const struct link_timeout forever;
void bare_open(struct link *link, const char *url);
kvy_status bare_prove(struct link *link, const struct peer_proof *proof);
void bare_scope(struct link *link, const char *key);
void bare_request(struct link *link, enum frame_type type, uint32_t timeout_ms,
                  struct wanted block);
kvy_status bare_status(struct link *link);
