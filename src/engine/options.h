/* The engine's command line. */
#pragma once

#include "base/flags.h"
#include "base/words.h"

#include <jansson.h>

struct options {
	const char *socket, *name, *cache_url, *llama_server;
	const char *model, *revision, *projector, *chat_template;
	struct flag_list adapters, scales, engine_args;
	uint64_t context, kv_tokens, threads, memory; /* 0 chooses */
	uint64_t slots;
	const char *gpu_layers, *flash_attention, *given_cache_type, *sampling;
	bool own_context, allow_media_urls, devices, help;

	/* Worked out from those. */
	float adapter_scales[FLAG_LIST_MAX];
	char cache_type[32];
	struct words server_args;
	json_t *request_defaults; /* or NULL */
	bool model_sampling;      /* the defaults are the model's and llama-server's */
};

/* Fills zeroed options, which need options_finish() even when it fails. */
bool options_read(struct options *options, int argc, char **argv, struct error *error);
void options_finish(struct options *options);
void options_print_help(void);
