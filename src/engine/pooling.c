#include "engine/pooling.h"
#include "engine/fields.h"
#include "engine/request.h"
#include "engine/server_call.h"
#include "engine/server_slot.h"
#include "http/json.h"

#include <inttypes.h>
#include <string.h>

/*
 * A causal model's slots keep their last input, and the server picks them itself. So one request
 * has them all, and erases them.
 */
size_t pooling_concurrency(const struct model *model)
{
	return model->gguf->causal ? 1 : model->options->slots;
}

static json_t *embeddings_body(const struct model *model, const json_t *body,
                               struct refusal *refusal)
{
	json_t *format = field(body, "encoding_format");

	if (field(body, "dimensions")) {
		refusal_format(refusal, UNSUPPORTED, "dimensions",
		               "the built-in engine cannot honour 'dimensions'; leave it out");
		return NULL;
	}
	if (format && !is_among(format, "[\"float\", \"base64\"]")) {
		refusal_format(refusal, INVALID, "encoding_format",
		               "'encoding_format' must be float or base64");
		return NULL;
	}
	json_t *inputs = request_read_prompts(body, "input", POOLING_MAX_INPUTS, model, refusal);
	return inputs ? json_pack("{s:o,s:O*}", "input", inputs, "encoding_format", format) : NULL;
}

static json_t *read_documents(const struct model *model, const json_t *given)
{
	size_t count = json_array_size(given);
	json_t *documents = json_array();

	for (size_t i = 0; i < count && count <= POOLING_MAX_INPUTS; i++) {
		const json_t *item = json_array_get(given, i);
		struct span text = span_of(json_is_object(item) ? field(item, "text") : item);

		if (text.bytes)
			json_array_append_new(documents, escape_text(&model->escapes, text, true));
	}
	if (count > 0 && json_array_size(documents) == count)
		return documents;
	json_decref(documents);
	return NULL;
}

static json_t *rerank_body(const struct model *model, const json_t *body, struct refusal *refusal)
{
	struct span query = span_of(field(body, "query"));
	int64_t top = POOLING_MAX_INPUTS;

	if (!read_integer(body, "top_n", 1, INT32_MAX, &top, refusal))
		return NULL;
	json_t *documents = query.bytes ? read_documents(model, field(body, "documents")) : NULL;
	if (documents)
		return json_pack("{s:o,s:o,s:I}", "query",
		                 escape_text(&model->escapes, query, true), "documents", documents,
		                 "top_n", (json_int_t)top);
	if (query.bytes)
		refusal_format(refusal, INVALID, "documents",
		               "'documents' must be a list of 1 to %d strings", POOLING_MAX_INPUTS);
	else
		refusal_format(refusal, INVALID, "query", "'query' must be a string");
	return NULL;
}

static void explain(const struct model *model, const char *param, struct refusal *refusal)
{
	if (refusal->from_server &&
	    (strcmp(refusal->code, TOO_LONG) == 0 || strstr(refusal->error.message, "too large")))
		refusal_format(refusal, TOO_LONG, param,
		               "this model's maximum context length is %" PRIu64
		               " tokens, and an item of '%s' has more",
		               model->plan.context, param);
}

/* After a failure the server may still be at work on some of the inputs. */
static bool erase_slots(const struct model *model, bool idle, struct refusal *refusal)
{
	for (unsigned slot = 0; slot < model->options->slots; slot++)
		if (!(idle && slot_erase(model->socket, slot)) &&
		    !slot_reclaim(model->socket, slot, refusal))
			return false;
	return true;
}

json_t *pooling_serve(const struct model *model, const json_t *body, bool *dirty,
                      struct refusal *refusal)
{
	bool ranks = model->gguf->task == GGUF_RERANK;
	json_t *checked =
		ranks ? rerank_body(model, body, refusal) : embeddings_body(model, body, refusal);

	if (!checked || (*dirty && !erase_slots(model, false, refusal))) {
		json_decref(checked);
		return NULL;
	}
	json_t *reply = server_ask(model->socket, ranks ? "/v1/rerank" : "/v1/embeddings", checked,
	                           refusal);
	if (model->gguf->causal)
		*dirty = !erase_slots(model, reply != NULL, &(struct refusal){0});
	if (reply)
		json_object_set_new(reply, "model", json_lossy_text(model->options->name));
	else
		explain(model, ranks ? "documents" : "input", refusal);
	return reply;
}
