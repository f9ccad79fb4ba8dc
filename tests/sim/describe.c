#include "describe.h"
#include "catalogue.h"
#include "model/room.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

PRINTF(2, 3) static void add(struct description *description, const char *format, ...)
{
	size_t length = strlen(description->text);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(description->text + length, sizeof(description->text) - length, format,
	          arguments);
	va_end(arguments);
}

static const char *name_of(const char *path)
{
	return strrchr(path, '/') + 1;
}

static void add_words(struct description *description, const char *label, char *const *words,
                      size_t count)
{
	for (size_t i = 0; i < count; i++)
		add(description, " %s%s", i ? "" : label, words[i]);
}

static void add_model(struct description *description, const Kvy__Model *model)
{
	const Kvy__Policy *policy = model->policy;

	add(description, " %s", name_of(model->spec->path));
	if (model->previous)
		add(description, " previous %s", name_of(model->previous->path));
	for (size_t i = 0; i < model->n_superseded; i++)
		add(description, " and %s", name_of(model->superseded[i]->spec->path));
	add_words(description, "replacing ", model->replacing, model->n_replacing);
	add(description, "%s", *model->halted ? " halted" : "");
	add(description, " replicas %u..%u idle %" PRIu64, policy->min_replicas,
	    policy->max_replicas, policy->idle_ms);
	add_words(description, "", policy->selector, policy->n_selector);
	add_words(description, policy->prefill_only ? "prefill only " : "prefill ",
	          policy->prefill_selector, policy->n_prefill_selector);
}

static void add_job(struct description *description, const Kvy__Job *job)
{
	add(description, " %s by %s", job->goal == KVY__JOB__GOAL__LOAD ? "load" : "unload",
	    job->owner);
	if (*job->error)
		add(description, ", failure %u: %s", job->failures, job->error);
}

struct description describe_entry(const struct stored_entry *entry)
{
	struct description description = {""};
	const Kvy__Tenant *tenant = entry->value;
	const Kvy__Node *node = entry->value;

	add(&description, "%" PRIu64 " %s:", entry->sequence, entry->key);
	if (!entry->value)
		add(&description, " none");
	else if (entry->kind == RECORD_MODEL)
		add_model(&description, entry->value);
	else if (entry->kind == RECORD_JOB)
		add_job(&description, entry->value);
	else if (entry->kind == RECORD_TENANT)
		add_words(&description, "", tenant->selector, tenant->n_selector);
	else if (entry->kind == RECORD_NODE)
		add(&description, " %s%s", node->removed ? "removed" : node->nats_user,
		    node->draining ? " draining" : "");
	return description;
}

struct description describe_order(const Kvy__Order *order)
{
	struct description description = {""};

	add(&description, "%" PRIu64 " %s %s", order->revision, order->load ? "load" : "unload",
	    order->load ? name_of(order->load->spec->path) : order->model);
	if (order->load && order->load->previous_digest.len)
		add(&description, " and keep %s",
		    name_of(revision_with_spec(order->load->previous_digest)->path));
	return description;
}

struct description describe_replicas(const Kvy__Heartbeat *heartbeat)
{
	static const char *const healths[] = {"", " busy", " silent"};
	struct description description = {""};

	for (size_t i = 0; i < heartbeat->n_replicas; i++) {
		const Kvy__Replica *replica = heartbeat->replicas[i];

		add(&description, "%s%s %s%s", i ? ", " : "",
		    name_of(revision_with_spec(replica->spec_digest)->path),
		    replica_phase_name(replica), healths[replica->health]);
	}
	return description;
}
