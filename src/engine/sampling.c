#include "engine/sampling.h"
#include "engine/fields.h"

#include <sys/param.h>

/* Dividing logits by less would only risk an overflow. */
#define GREEDY_BELOW 1e-4

static const struct {
	const char *name;
	double min, max;
} numbers[] = {
	{"temperature", 0, 2},
	{"top_p", 0, 1},
	{"min_p", 0, 1},
	{"frequency_penalty", -2, 2},
	{"presence_penalty", -2, 2},
	{"repeat_penalty", 0.1, 10},
	{"typical_p", 0, 1},
	{"top_n_sigma", -1, 100},
	{"xtc_probability", 0, 1},
	{"xtc_threshold", 0, 1},
	{"dry_multiplier", 0, 100},
	{"dry_base", 1, 100},
	{"dynatemp_range", 0, 10},
	{"dynatemp_exponent", 0, 100},
	{"mirostat_tau", 0, 100},
	{"mirostat_eta", 0, 10},
	{"adaptive_target", -1, 1},
	{"adaptive_decay", 0, 0.99},
};

static bool read_numbers(json_t *upstream, const json_t *body, struct refusal *refusal)
{
	double value;

	for (size_t i = 0; i < COUNT_OF(numbers); i++) {
		if (!read_number(body, numbers[i].name, numbers[i].min, numbers[i].max, &value,
		                 refusal))
			return false;
		if (field(body, numbers[i].name))
			json_object_set(upstream, numbers[i].name, field(body, numbers[i].name));
	}
	if (field(body, "temperature") &&
	    json_number_value(field(body, "temperature")) < GREEDY_BELOW)
		json_object_set_new(upstream, "temperature", json_real(0));
	if (field(body, "repetition_penalty"))
		json_object_set(upstream, "repeat_penalty", field(body, "repetition_penalty"));
	return read_number(body, "repetition_penalty", 0.1, 10, &value, refusal);
}

/* Any count past `most` means the same as `most`; -1 is sent as `negative`. */
static bool read_count(json_t *upstream, const json_t *body, const char *name, int64_t negative,
                       int64_t most, struct refusal *refusal)
{
	int64_t value = 0;

	if (!read_integer(body, name, -1, INT64_MAX, &value, refusal))
		return false;
	if (field(body, name))
		json_object_set_new(upstream, name,
		                    json_integer(value < 0 ? negative : MIN(value, most)));
	return true;
}

static bool read_counts(json_t *upstream, const json_t *body, const struct model *model,
                        struct refusal *refusal)
{
	int64_t context = (int64_t)model->plan.context;
	int64_t vocabulary = (int64_t)model->gguf->token_count;

	if (!model->options->model_sampling)
		json_object_set_new(upstream, "repeat_last_n", json_integer(context));
	return read_count(upstream, body, "top_k", 0, vocabulary, refusal) &&
	       read_count(upstream, body, "min_keep", 0, vocabulary, refusal) &&
	       read_count(upstream, body, "mirostat", 0, 2, refusal) &&
	       read_count(upstream, body, "repeat_last_n", context, context, refusal) &&
	       read_count(upstream, body, "dry_penalty_last_n", context, context, refusal) &&
	       read_count(upstream, body, "dry_allowed_length", 0, context, refusal);
}

static bool add_bias(json_t *pairs, json_int_t token, json_t *bias, size_t vocabulary_size)
{
	double amount = json_number_value(bias);

	if (token < 0 || (size_t)token >= vocabulary_size ||
	    !(json_is_number(bias) || json_is_false(bias)) || amount < -100 || amount > 100)
		return false;
	return json_array_append_new(pairs, json_pack("[I,O]", token, bias)) == 0;
}

/* OpenAI's object, or llama-server's list of pairs. A bias of false bans its token. */
static bool read_biases(json_t *upstream, json_t *biases, size_t vocabulary_size,
                        struct refusal *refusal)
{
	bool valid = (json_is_object(biases) || json_is_array(biases)) &&
	             json_object_size(biases) + json_array_size(biases) <= REQUEST_MAX_BIASES;
	const char *key;
	json_t *value;

	if (!biases)
		return true;
	json_t *pairs = json_array();
	json_object_set_new(upstream, "logit_bias", pairs);
	json_object_foreach (biases, key, value) {
		char *end;
		long token = strtol(key, &end, 10);

		valid = valid && end != key && !*end &&
		        add_bias(pairs, token, value, vocabulary_size);
	}
	for (size_t i = 0; valid && i < json_array_size(biases); i++) {
		json_int_t token;

		valid = json_unpack(json_array_get(biases, i), "[Io!]", &token, &value) == 0 &&
		        add_bias(pairs, token, value, vocabulary_size);
	}
	return valid || refuse(refusal, INVALID, "logit_bias",
	                       "'logit_bias' must map up to %d token ids below %zu to numbers from "
	                       "-100 to 100",
	                       REQUEST_MAX_BIASES, vocabulary_size);
}

/* A string, or a list of them. Empty ones are left out. */
static bool read_strings(json_t *upstream, const json_t *body, const char *name,
                         struct refusal *refusal)
{
	json_t *given = field(body, name);
	size_t count = json_is_array(given) ? json_array_size(given) : 1;

	if (!given)
		return true;
	json_t *strings = json_array();
	json_object_set_new(upstream, name, strings);
	for (size_t i = 0; i < count; i++) {
		json_t *item = json_is_array(given) ? json_array_get(given, i) : given;

		if (i == REQUEST_MAX_STOPS || !json_is_string(item) ||
		    json_string_length(item) > REQUEST_MAX_STOP_BYTES)
			return refuse(refusal, INVALID, name,
			              "'%s' must be a string or up to %d strings, of at most %d "
			              "bytes each",
			              name, REQUEST_MAX_STOPS, REQUEST_MAX_STOP_BYTES);
		if (json_string_length(item) > 0)
			json_array_append(strings, item);
	}
	return true;
}

bool sampling_read(json_t *upstream, const json_t *body, const struct model *model,
                   struct refusal *refusal)
{
	bool ignore_eos = false;

	if (!read_switch(body, "ignore_eos", &ignore_eos, refusal))
		return false;
	if (ignore_eos)
		json_object_set_new(upstream, "ignore_eos", json_true());
	return read_numbers(upstream, body, refusal) &&
	       read_counts(upstream, body, model, refusal) &&
	       read_biases(upstream, field(body, "logit_bias"), model->gguf->token_count,
	                   refusal) &&
	       read_strings(upstream, body, "stop", refusal) &&
	       read_strings(upstream, body, "dry_sequence_breakers", refusal) &&
	       read_strings(upstream, body, "samplers", refusal);
}
