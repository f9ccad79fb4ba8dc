/* What the adapter knows of its model and of the llama-server that runs it. */
#pragma once

#include "engine/escape.h"
#include "engine/options.h"
#include "llama/memory_plan.h"

struct hook;

/* It does not change once the engine serves, so any thread may read it. */
struct model {
	const struct options *options;
	struct gguf_model *gguf;
	char *projector; /* or NULL */
	struct memory_plan plan;
	size_t longest_token; /* bytes */
	bool has_template;

	/* From the running server. */
	const char *socket;
	char *build;
	char *media_marker; /* stands for an image in a rendered prompt */
	bool sees, hears;
	struct escapes escapes;
	int32_t bos_token;     /* put before every text; negative for none */
	int32_t plain_token;   /* one whose text is a whole character */
	size_t volatile_tail;  /* tokens at the end of a chat's prompt that its next turn lacks */
	size_t turn_tokens;    /* that a message takes at least */
	bool marks_reasoning;  /* it has tokens that open reasoning */
	bool hides_reasoning;  /* as control tokens that its template does not know */
	double prefill_rate;   /* tokens a second, as the warm-up measured it */
	struct hook *hook;     /* NULL unless it passed the self-test */
	struct error no_reuse; /* why not; empty for a model that has no use for it */
};

/*
 * Reads the files, and plans the memory: an allowance of 0 takes a quarter of RAM for the KV. Fills
 * a zeroed model, which then needs model_finish().
 */
bool model_open(struct model *model, const struct options *options, uint64_t allowance,
                struct error *error);
void model_finish(struct model *model);

/* Asks a server that has loaded for the rest. hook may be NULL. */
bool model_probe(struct model *model, struct hook *hook, struct error *error);

/* Whether its positions are scaled as for a context beyond the original one. */
bool model_extends_rope(const struct model *model);
/* Whether llama-server drafts tokens, which the hook's padding and replay do not allow for. */
bool model_speculates(const struct model *model);
