#include "metrics/samples.h"
#include "base/log.h"
#include "base/text.h"

#define MAX_LABEL_BYTES 255

static const char *const named_labels[NAMED_LABELS] = {"tenant", "model"};

struct series_key {
	char bytes[METRIC_MAX_LABELS * (MAX_LABEL_BYTES + 1)];
	size_t size;
};

static void key_append(struct series_key *key, const char *label)
{
	char *end = key->bytes + key->size;

	snprintf(end, MAX_LABEL_BYTES + 1, "%s", label);
	text_make_utf8(end);
	key->size += strlen(end) + 1;
}

static struct series *find(const struct series *table, const struct series_key *key)
{
	struct series *series;

	HASH_FIND(hh, table, key->bytes, key->size, series);
	return series;
}

static struct series *add(struct series **table, const struct series_key *key)
{
	struct series *series = xcalloc(1, sizeof(*series) + key->size);

	memcpy(series->key, key->bytes, key->size);
	for (size_t i = 0, at = 0; at < key->size; at += strlen(series->key + at) + 1)
		series->labels[i++] = series->key + at;
	HASH_ADD_KEYPTR(hh, *table, series->key, key->size, series);
	return series;
}

static void clear(struct series **table)
{
	struct series *series, *next;

	TABLE_DRAIN (*table, series, next) {
		free(series->buckets);
		free(series);
	}
}

/* The name, or the empty one when there is no room for it. */
static const char *admit(struct series **names, const char *name)
{
	struct series_key key;

	key.size = 0;
	key_append(&key, name);
	if (!*name || find(*names, &key))
		return name;
	if (HASH_COUNT(*names) == SAMPLES_MAX_NAMES)
		return "";
	add(names, &key);
	return name;
}

struct series *samples_open(struct samples *samples, enum metric_id id, const char *const *labels)
{
	const struct metric *metric = &metrics_table[id];
	struct series_key key = {0};

	for (size_t i = 0; labels && metric->labels[i]; i++) {
		const char *value = labels[i];

		for (size_t named = 0; named < NAMED_LABELS; named++)
			if (strcmp(metric->labels[i], named_labels[named]) == 0)
				value = admit(&samples->names[named], value);
		key_append(&key, value);
	}
	struct series *series = find(samples->series[id], &key);
	if (!series)
		series = add(&samples->series[id], &key);
	if (metric->bounds && !series->buckets)
		series->buckets = xcalloc(metric->bucket_count, sizeof(*series->buckets));
	return series;
}

void samples_add(struct samples *samples, enum metric_id id, const char *const *labels,
                 double amount)
{
	samples_open(samples, id, labels)->value += amount;
}

void samples_set(struct samples *samples, enum metric_id id, const char *const *labels,
                 double value)
{
	samples_open(samples, id, labels)->value = value;
}

void samples_observe(struct samples *samples, enum metric_id id, const char *const *labels,
                     double value)
{
	const struct metric *metric = &metrics_table[id];
	struct series *series = samples_open(samples, id, labels);
	size_t bucket = 0;

	while (bucket + 1 < metric->bucket_count && value > metric->bounds[bucket])
		bucket++;
	series->buckets[bucket]++;
	series->value += value;
}

double samples_get(const struct samples *samples, enum metric_id id, const char *const *labels)
{
	struct series_key key = {0};

	for (size_t i = 0; labels && metrics_table[id].labels[i]; i++)
		key_append(&key, labels[i]);
	const struct series *series = find(samples->series[id], &key);
	return series ? series->value : 0;
}

void samples_renew(struct samples *samples, bool nats_connected)
{
	for (size_t id = 0; id < METRIC_COUNT; id++)
		if (strcmp(metrics_table[id].type, "gauge") == 0)
			clear(&samples->series[id]);
	samples_set(samples, METRIC_build_info, LABELS(KVYARD_VERSION), 1);
	samples_set(samples, METRIC_log_dropped_lines_total, NULL, (double)log_dropped());
	samples_set(samples, METRIC_nats_connected, NULL, nats_connected);
}

/* Keeps the series whose label at this index is empty or exists. */
static void filter(struct series **table, size_t index,
                   bool (*exists)(void *context, const char *name), void *context)
{
	struct series *series, *next;

	TABLE_DRAIN (*table, series, next) {
		if (!*series->labels[index] || exists(context, series->labels[index])) {
			HASH_ADD_KEYPTR(hh, *table, series->key, series->hh.keylen, series);
		} else {
			free(series->buckets);
			free(series);
		}
	}
}

void samples_retain(struct samples *samples, enum named_label label,
                    bool (*exists)(void *context, const char *name), void *context)
{
	unsigned before = HASH_COUNT(samples->names[label]);

	filter(&samples->names[label], 0, exists, context);
	if (HASH_COUNT(samples->names[label]) == before)
		return;
	for (size_t id = 0; id < METRIC_COUNT; id++)
		for (size_t i = 0; metrics_table[id].labels[i]; i++)
			if (strcmp(metrics_table[id].labels[i], named_labels[label]) == 0)
				filter(&samples->series[id], i, exists, context);
}

void samples_finish(struct samples *samples)
{
	for (size_t id = 0; id < METRIC_COUNT; id++)
		clear(&samples->series[id]);
	for (size_t label = 0; label < NAMED_LABELS; label++)
		clear(&samples->names[label]);
}
