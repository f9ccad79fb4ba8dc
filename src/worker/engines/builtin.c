#include "worker/engines/builtin.h"
#include "base/file.h"
#include "base/text.h"
#include "loop/child.h"

#include <libgen.h>
#include <string.h>
#include <unistd.h>

/* A list of owned strings that always ends in NULL. */
struct words {
	char **items;
	size_t count;
};

static void add_word(struct words *words, char *word)
{
	words->items = xreallocarray(words->items, words->count + 2, sizeof(*words->items));
	words->items[words->count++] = word;
	words->items[words->count] = NULL;
}

static void add_option(struct words *words, const char *option, char *value)
{
	add_word(words, xstrdup(option));
	add_word(words, value);
}

static void free_words(struct words *words)
{
	for (size_t i = 0; i < words->count; i++)
		free(words->items[i]);
	free(words->items);
}

static void describe_model(struct words *argv, const Kvy__ModelSpec *model,
                           const struct staging *staged)
{
	add_option(argv, "--name", xstrdup(model->name));
	add_option(argv, "--model", xstrdup(staging_entry(staged, 0)));
	add_option(argv, "--revision", text_hex(model->revision.data, model->revision.len));
	for (size_t i = 0; i < model->n_adapters; i++) {
		add_option(argv, "--adapter", xstrdup(staging_entry(staged, i + 1)));
		add_option(argv, "--adapter-scale", xformat("%.9g", model->adapters[i]->scale));
	}
	if (model->context)
		add_option(argv, "--context", xformat("%u", model->context));
	if (model->slots)
		add_option(argv, "--slots", xformat("%u", model->slots));
	if (model->threads)
		add_option(argv, "--threads", xformat("%u", model->threads));
	if (*model->gpu_layers)
		add_option(argv, "--gpu-layers", xstrdup(model->gpu_layers));
	if (*model->chat_template)
		add_option(argv, "--chat-template", xstrdup(model->chat_template));
}

struct process *builtin_start(struct builtin *builtin, const Kvy__ModelSpec *model,
                              const struct staging *staged, kvy_duration budget,
                              const struct process_watcher *watcher, struct error *error)
{
	struct process_spec spec = {
		.model = model->name,
		.directory = builtin->directory,
		.address.url = "http://engine",
		.ready_path = "/health",
		.budget = budget,
	};
	struct words argv = {0};
	struct words environment = {.items = xcalloc(1, sizeof(char *))};
	struct process *process = NULL;
	unsigned number = ++builtin->started;

	/* The directory's own path may be too long for a socket address. */
	snprintf(spec.address.unix_socket, sizeof(spec.address.unix_socket),
	         "/proc/self/fd/%d/%u.sock", builtin->directory_fd, number);
	for (char **variable = environ; *variable; variable++)
		if (strncmp(*variable, "KVYARD_", strlen("KVYARD_")) != 0)
			add_word(&environment, xstrdup(*variable));
	if (!staging_entry(staged, model->n_adapters)) {
		error_format(error, "its manifest lacks an adapter");
	} else if ((spec.link = block_service_engine_link(builtin->host->blocks, error)) >= 0) {
		add_word(&argv, xstrdup(builtin->program));
		add_option(&argv, "--socket", xformat("%u.sock", number));
		add_option(&argv, "--cache-url", xformat("fd://%d", CHILD_LINK_FD));
		describe_model(&argv, model, staged);
		spec.argv = argv.items;
		spec.environment = environment.items;
		process = process_start(builtin->host->loop, builtin->http, &spec, watcher, error);
		close(spec.link);
	}
	free_words(&argv);
	free_words(&environment);
	return process;
}

bool builtin_is_installed(const struct builtin *builtin)
{
	return access(builtin->program, X_OK) == 0;
}

bool builtin_init(struct builtin *builtin, const struct replica_host *host,
                  struct http_client *http, struct error *error)
{
	const char *chosen = host->settings->engine;
	char *self = program_path();

	*builtin = (struct builtin){.host = host, .http = http, .directory_fd = -1};
	builtin->program =
		chosen ? realpath(chosen, NULL) : xformat("%s/kvyard-engine-llama", dirname(self));
	free(self);
	if (!builtin->program)
		return fail(error, "--engine (KVYARD_ENGINE): %s: %m", chosen);
	builtin->directory = xformat("%s/engines", host->settings->dir);
	directory_remove(builtin->directory);
	builtin->directory_fd = directory_lock(builtin->directory, error);
	return builtin->directory_fd >= 0;
}

void builtin_finish(struct builtin *builtin)
{
	if (builtin->directory_fd >= 0)
		close(builtin->directory_fd);
	free(builtin->directory);
	free(builtin->program);
}
