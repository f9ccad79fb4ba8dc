/* What the checks share. */
#pragma once

#include "check/check.h"

/* For a frontend to hear of a change, with nothing in the way. */
#define NEWS_DELAY SECOND

/* Each entry of a record that was its latest at or after `sequence`, newest first. */
#define VERSIONS_SINCE(each, kind, name, sequence_)                                                \
	for (const struct stored_entry *(each) = jetstream_latest(kind, name, NULL); (each);       \
	     (each) = (each)->sequence > (sequence_) ? (each)->earlier : NULL)

#define ENGINES_EACH(each, host)                                                                   \
	for (struct sim_engine * (each) = engines_on(host); (each); (each) = (each)->next)

/* The last that had been written by then. */
uint64_t sequence_at(kvy_time time);
/* Whether it has been in the cluster and not drained, from that write on. */
bool node_has_been_open(size_t node, uint64_t sequence);
/* Whether no process, link or JetStream has had a fault since AFTERMATH before then. */
bool has_been_calm(kvy_time since);
/* Ready, and its worker means to keep it. */
bool engine_serves(const struct sim_engine *engine);
/* Whether it could have answered the tenant at any time since then. */
bool engine_is_sound_for(const struct sim_engine *engine, size_t tenant, kvy_time since);

bool order_keeps(const Kvy__Order *order, const struct sim_revision *revision);

bool model_has_halted(const Kvy__Model *model);
/* What a further replica would run. */
const struct sim_revision *model_wanted_revision(const Kvy__Model *model);
bool model_may_serve(const Kvy__Model *model, const struct sim_revision *revision);
uint32_t model_unavailable_limit(const Kvy__Model *model);
bool policy_lets_answer(const Kvy__Policy *policy, size_t node);
bool policy_lets_prefill(const Kvy__Policy *policy, size_t node);
bool policy_only_lets_prefill(const Kvy__Policy *policy, size_t node);
bool policy_selects(const Kvy__Policy *policy, size_t node); /* for either */
/* While an update is under way, routing may rightly pass an old revision by. */
bool model_has_had_one_revision(size_t model, kvy_time since);

bool node_serves_model(size_t node, size_t model);
/* Whether one more replica would load there, given the room. */
bool node_could_load(size_t node, const Kvy__Model *model);

/* An order is noted before its victims are marked as displaced. */
void jobs_note_write(const struct sim_host *writer, const struct stored_entry *entry);
void jobs_note_order(const struct sim_host *host, const Kvy__Order *order);
void jobs_step(void);
void jobs_forget(const struct sim_host *host);

void handovers_note_drained(size_t node, kvy_time asked);

void loads_note_order(const struct sim_host *host, const Kvy__Order *order);
void loads_note_ready(const struct sim_engine *engine);
void loads_step(void);
void loads_forget(const struct sim_host *host);

void routing_note_begun(const struct sim_engine *engine, const struct sim_request *request);

/* request is NULL once its client has gone. */
void queues_note_begun(const struct sim_engine *engine, struct sim_request *request);
void queues_step(void);
void shares_note_begun(const struct sim_request *request);

void usage_step(void);
void usage_note_ended(const struct sim_host *host, bool crashed);

void updates_note_order(const struct sim_host *host, const Kvy__Order *order, kvy_time known);
void updates_note_ready(const struct sim_engine *engine);
void updates_note_write(const struct stored_entry *entry);
void updates_forget(const struct sim_host *host);
