#include "worker/engines/environment.h"
#include "model/room.h"
#include "worker/engines/assignments.h"

#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

#define VISIBLE_DEVICES "CUDA_VISIBLE_DEVICES"

/* Paths, locale and tuning. Nothing that usually holds a credential. */
static const char inherited[] =
	"PATH,HOME,USER,LANG,LC_*,TZ,TMPDIR,XDG_CACHE_HOME,LD_LIBRARY_PATH,SSL_CERT_*,*_CA_BUNDLE,"
	"VIRTUAL_ENV,CONDA_PREFIX,HF_HOME,HF_HUB_*,CUDA_*,NVIDIA_*,NCCL_*,VK_*,GGML_*,OMP_*,MKL_*,"
	"LLAMA_ARG_*,OPENBLAS_*,*SAN_OPTIONS";

static void inherit(struct words *environment, const char *list)
{
	struct words patterns = {0};

	words_add_list(&patterns, list);
	for (char **variable = environ; *variable; variable++) {
		char *name = xformat("%.*s", (int)strcspn(*variable, "="), *variable);

		for (size_t i = 0; i < patterns.count; i++)
			if (fnmatch(patterns.items[i], name, 0) == 0 &&
			    fnmatch("KVYARD_*", name, 0) != 0)
				assignments_set(environment, xstrdup(*variable));
		free(name);
	}
	words_finish(&patterns);
}

/* A worker that is itself confined to some GPUs numbers them within those. */
static void show_devices(struct words *environment, uint64_t devices, size_t count)
{
	struct words own = {0};
	struct words shown = {0};

	words_add_list(&own, getenv(VISIBLE_DEVICES));
	for (size_t gpu = 0; gpu < count; gpu++)
		if (devices >> gpu & 1)
			words_add(&shown,
			          gpu < own.count ? xstrdup(own.items[gpu]) : xformat("%zu", gpu));
	char *list = words_join(shown.items, shown.count, ",");
	assignments_set(environment, xformat(VISIBLE_DEVICES "=%s", list));
	free(list);
	words_finish(&shown);
	words_finish(&own);
}

void environment_build(struct words *environment, const struct launch_order *order)
{
	const struct launcher *launcher = order->launcher;
	const Kvy__Server *server = order->spec->server;

	/* Otherwise a Python server's output reaches `model logs` only when it exits. */
	assignments_set(environment, xstrdup("PYTHONUNBUFFERED=1"));
	inherit(environment, inherited);
	inherit(environment, launcher->settings->engine_env);
	if (server && launcher->has_user)
		assignments_set(environment, xformat("HOME=%s", launcher->workspace));
	if (order->resources->n_gpu_memory > 0)
		show_devices(environment, order->devices, order->resources->n_gpu_memory);
	for (size_t i = 0; server && i < server->n_environment; i++) {
		const Kvy__Variant *variant = server->environment[i];

		if (!missing_label(order->resources, variant->selector, variant->n_selector))
			for (size_t word = 0; word < variant->n_words; word++)
				assignments_set(environment, xstrdup(variant->words[word]));
	}
}
