/* Whether a model can run on a node. A frontend predicts with this, and the worker decides. */
#pragma once

#include "base/error.h"

#include "control.pb-c.h"

#define MAX_GPUS 64
#define MAX_REPLICAS 128
#define TOO_OLD_FOR "runs a kvyard that is too old for %s; upgrade it"

/* Start from {resources}, and add each replica that holds room. */
struct room {
	const Kvy__Resources *resources;
	uint64_t shared_bytes; /* taken by replicas with no GPU of their own */
	uint64_t gpu_bytes;    /* of those, by replicas that may use a discrete GPU */
	uint64_t reserved;     /* a bit for each GPU that is taken */
	uint64_t in_use;       /* and for each that those other replicas may use */

	const Kvy__FreeMemory *measured; /* or NULL */
	/* What replicas that are about to stop will add to that. */
	uint64_t returning_host_bytes, returning_gpu_bytes;
	uint64_t returning_devices;
};

void room_take(struct room *room, const Kvy__Replica *replica);
/* For a replica that holds memory now, and will have stopped before the new one starts. */
void room_give_back(struct room *room, const Kvy__Replica *replica);
/* What is left for a model with no GPU of its own: the host's memory and the free GPUs'. */
uint64_t room_free_bytes(const struct room *room);
/* The GPUs that a model with none of its own is shown. */
uint64_t room_shared_devices(const struct room *room, const Kvy__ModelSpec *spec);
/*
 * Picks the smallest GPUs that will do, and last those that other programs fill. Any error given
 * says what is lacking, with no subject. Measurements do not change whether a model fits.
 */
bool room_fits(const struct room *room, const Kvy__ModelSpec *spec, uint64_t *devices,
               struct error *error);
/*
 * Whether what is measured to be free is enough too, for a spec that fits on those devices. It is
 * checked apart from what replicas count for, so that none is counted twice.
 */
bool room_has_free_memory(const struct room *room, const Kvy__ModelSpec *spec, uint64_t devices);
/*
 * What the built-in engine may take, once the spec fits: its need and half of what is free beyond
 * that, up to what it can use. devices are the GPUs that it may use, its own or shared.
 */
uint64_t room_allowance(const struct room *room, const Kvy__ModelSpec *spec, uint64_t devices);

/* Stands for a spec in a Speed. */
uint64_t spec_tag(ProtobufCBinaryData spec_digest);
/* NULL when it has none. */
const Kvy__Adapter *spec_projector(const Kvy__ModelSpec *spec);
/* The first thing about it that an engine from before llama-server cannot do, or NULL. */
const char *spec_llama_server_option(const Kvy__ModelSpec *spec);

/* The first of the selector's labels that the node lacks, or NULL. */
const char *missing_label(const Kvy__Resources *resources, char *const *selector, size_t count);
/* All that does not depend on what else runs there: labels, and the kind of engine. */
bool resources_suit(const Kvy__Resources *resources, const Kvy__Model *model, struct error *error);

/* "waiting" for NULL, or a phase of a newer kvyard. */
const char *replica_phase_name(const Kvy__Replica *replica);
/* Installing, staging or loading. */
bool replica_is_starting(const Kvy__Replica *replica);
/* Starting or ready. One that is stopping gives its room to whoever waits for it to go. */
bool replica_is_live(const Kvy__Replica *replica);
