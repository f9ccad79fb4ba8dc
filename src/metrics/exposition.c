#include "metrics/exposition.h"
#include "base/text.h"

struct exposition_line {
	FILE *out;
	const struct metric *metric;
	const struct series *series;
	const char *node;
};

static void put_label(FILE *out, char *separator, const char *name, const char *value)
{
	if (!value || !*value)
		return;
	fprintf(out, "%c%s=", *separator, name);
	text_put_quoted(out, value);
	*separator = ',';
}

static void put_line(const struct exposition_line *line, const char *suffix, const char *bound,
                     double value)
{
	char separator = '{';

	fprintf(line->out, "%s%s", line->metric->name, suffix);
	put_label(line->out, &separator, "node", line->node);
	for (size_t i = 0; line->metric->labels[i]; i++)
		put_label(line->out, &separator, line->metric->labels[i], line->series->labels[i]);
	put_label(line->out, &separator, "le", bound);
	fprintf(line->out, "%s %.16g\n", separator == ',' ? "}" : "", value);
}

static void put_histogram(const struct exposition_line *line)
{
	size_t buckets = line->metric->bucket_count;
	double count = 0;

	for (size_t i = 0; i < buckets; i++) {
		char bound[32] = "+Inf";

		if (i + 1 < buckets)
			snprintf(bound, sizeof(bound), "%g", line->metric->bounds[i]);
		count += line->series->buckets[i];
		put_line(line, "_bucket", bound, count);
	}
	put_line(line, "_sum", NULL, line->series->value);
	put_line(line, "_count", NULL, count);
}

static void put_metric(FILE *out, enum metric_id id, const struct exhibit *exhibits, size_t count)
{
	const struct metric *metric = &metrics_table[id];

	fprintf(out, "# HELP %s %s.\n# TYPE %s %s\n", metric->name, metric->help, metric->name,
	        metric->type);
	for (size_t i = 0; i < count; i++) {
		SERIES_EACH (series, exhibits[i].samples, id) {
			const struct exposition_line line = {out, metric, series, exhibits[i].node};

			if (metric->bounds)
				put_histogram(&line);
			else
				put_line(&line, "", NULL, series->value);
		}
	}
}

char *exposition_write(const struct exhibit *exhibits, size_t count, size_t *size)
{
	char *text;
	FILE *out = open_memstream(&text, size);

	if (!out)
		abort();
	for (enum metric_id id = 0; id < METRIC_COUNT; id++)
		put_metric(out, id, exhibits, count);
	if (fclose(out) != 0)
		abort();
	return text;
}

bool metrics_key_check(const struct settings *settings, struct error *error)
{
	return !settings->metrics_key || text_check_key(settings->metrics_key, error) ||
	       fail_within(error, "--metrics-key (KVYARD_METRICS_KEY)");
}

bool metrics_key_matches(const struct settings *settings, const struct digest *key)
{
	if (!settings->metrics_key)
		return false;
	const struct digest own = digest_of(settings->metrics_key, strlen(settings->metrics_key));
	return digest_matches(&own, key->bytes, DIGEST_SIZE);
}
