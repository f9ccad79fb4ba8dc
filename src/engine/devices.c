#include "engine/devices.h"
#include "llama/locate.h"
#include "loop/child.h"

#include <signal.h>
#include <string.h>

#define LISTING_TIMEOUT (30 * SECOND)

struct device_listing {
	struct loop *loop;
	struct words lines;
	bool succeeded;
};

static void on_listed_line(void *context, char *line)
{
	words_add(&((struct device_listing *)context)->lines, xstrdup(line));
}

static void on_listed(void *context, bool succeeded, UNUSED const char *how)
{
	struct device_listing *listing = context;

	listing->succeeded = succeeded;
	loop_stop(listing->loop);
}

static bool list(struct device_listing *listing, char *program, char *flag, struct error *error)
{
	const struct child_spec spec = {
		.argv = (char *[]){program, flag, NULL},
		.orphan_signal = SIGKILL,
		.line = on_listed_line,
		.exited = on_listed,
		.context = listing,
	};
	struct child *child = child_spawn(listing->loop, &spec, error);

	if (!child)
		return false;
	listing->succeeded = false;
	loop_run_for(listing->loop, LISTING_TIMEOUT);
	child_destroy(child);
	size_t count = listing->lines.count;
	return listing->succeeded || fail(error, "%s %s failed: %s", program, flag,
	                                  count ? listing->lines.items[count - 1] : "no output");
}

/* The server lists what it can offload to as "  CUDA0: NAME (N MiB, M MiB free)". */
static bool is_gpu(const char *line)
{
	return strncmp(line, "  ", 2) == 0 && strstr(line, " MiB free)") && !strstr(line, "(0 MiB");
}

static void print_listing(const struct words *lines, const char *program)
{
	static const char version[] = "version: ";
	const char *build = "unknown";

	for (size_t i = 0; i < lines->count; i++)
		if (strncmp(lines->items[i], version, strlen(version)) == 0)
			build = lines->items[i] + strlen(version);
	printf("server %s %s\ncpu CPU\n", program, build);
	for (size_t i = 0; i < lines->count; i++)
		if (is_gpu(lines->items[i]))
			printf("gpu %.*s\n", (int)strcspn(lines->items[i] + 2, ":"),
			       lines->items[i] + 2);
}

bool devices_print(const struct options *options, struct error *error)
{
	char *program = llama_server_locate(options->llama_server, error);
	struct device_listing listing = {.loop = loop_create()};
	bool listed = program && list(&listing, program, "--version", error) &&
	              list(&listing, program, "--list-devices", error);

	if (listed)
		print_listing(&listing.lines, program);
	words_finish(&listing.lines);
	loop_destroy(listing.loop);
	free(program);
	return listed;
}

bool devices_include_gpu(struct loop *loop, char *program)
{
	struct device_listing listing = {.loop = loop};
	bool found = false;

	list(&listing, program, "--list-devices", &(struct error){""});
	for (size_t i = 0; i < listing.lines.count; i++)
		found |= is_gpu(listing.lines.items[i]);
	words_finish(&listing.lines);
	return found;
}
