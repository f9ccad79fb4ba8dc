#include "engine/cache.h"
#include "base/file.h"
#include "base/text.h"
#include "block/identity.h"
#include "llama/server_args.h"

#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define SNAPSHOT_PART_BYTES (64 * MIB)

/* The revision covers the adapters' bytes, but neither their order nor which has which scale. */
static char *identify_adapters(const struct options *options, struct error *error)
{
	struct {
		struct digest content;
		char scale[32];
	} adapters[FLAG_LIST_MAX] = {0};

	for (size_t i = 0; i < options->adapters.count; i++) {
		const char *path = options->adapters.items[i];
		struct stat status;
		size_t size = stat(path, &status) == 0 ? status.st_size : 0;
		char *bytes = file_read(path, size, &size, error);

		if (!bytes)
			return NULL;
		adapters[i].content = digest_of(bytes, size);
		snprintf(adapters[i].scale, sizeof(adapters[i].scale), "%a",
		         options->adapter_scales[i]);
		free(bytes);
	}
	struct digest digest = digest_of(adapters, options->adapters.count * sizeof(*adapters));
	return text_hex(digest.bytes, DIGEST_SIZE);
}

static void identify(struct cache *cache, const struct model *model, const char *adapter)
{
	const struct options *options = model->options;
	struct digest flags = server_args_digest(&options->server_args, environ);
	/* "auto" lays the cache out for flash attention, whatever it then decides. */
	bool flash = strcmp(options->flash_attention, "off") != 0;

	cache->identity = (kvy_identity){
		.model = options->revision,
		.config = text_hex(flags.bytes, DIGEST_SIZE),
		.tokenizer = options->revision,
		.adapter = adapter,
		.abi = xformat(ENGINE_ABI_PREFIX "2 server=%s ggml=%s flash=%s bytes=%zu parts=%zu",
	                       model->build, model->hook->shared->layout.ggml, flash ? "on" : "off",
	                       cache->block_size, cache->snapshot_parts),
		.dtype = options->cache_type,
		.rope = model_extends_rope(model) ? "extended" : "original",
		.block_tokens = xformat("%d", BLOCK_TOKENS),
	};
}

/* A worker's variables can change `config`, so the tag covers more than the layout's fields. */
static uint32_t tag_identity(kvy_identity identity)
{
	struct block_scope scope;

	identity.tenant = "any";
	if (!block_scope_of(&identity, &scope))
		return 0;
	const struct digest both = digest_of(&scope, sizeof(scope));
	return block_layout_tag(&both) | 1;
}

struct cache *cache_create(const struct model *model, kvy_client *client, struct error *error)
{
	char *adapter = identify_adapters(model->options, error);

	if (!adapter)
		return NULL;
	struct cache *cache = xmalloc(sizeof(*cache));
	size_t block_size = cache_block_size(model->hook);
	size_t blocks = MIN(TRANSFER_BUFFER_MAX / block_size, ENGINE_BATCH_TOKENS / BLOCK_TOKENS);

	*cache = (struct cache){
		.hook = model->hook,
		.client = client,
		.closing = kvy_cancel_create(),
		.block_size = block_size,
		.blocks_per_buffer = MAX(blocks, 1),
		.snapshot_parts =
			(model->hook->snapshot_bytes + block_size) / SNAPSHOT_PART_BYTES + 1,
	};
	identify(cache, model, adapter);
	cache->layout_tag = tag_identity(cache->identity);
	return cache;
}

void cache_destroy(struct cache *cache)
{
	if (!cache)
		return;
	kvy_cancel_destroy(cache->closing);
	free((char *)cache->identity.config);
	free((char *)cache->identity.adapter);
	free((char *)cache->identity.abi);
	free((char *)cache->identity.block_tokens);
	free(cache);
}
