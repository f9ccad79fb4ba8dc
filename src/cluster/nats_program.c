#include "cluster/nats_program.h"
#include "base/program.h"
#include "cluster/program_run.h"

#include <string.h>
#include <unistd.h>

#define NAME "nats-server"
#define SETTING "--nats-server (KVYARD_NATS_SERVER)"

static char *find_on_host(const char *name)
{
	char *found = program_find_on(getenv("PATH"), name);

	/* Debian's directory for it is not on a user's PATH. */
	return found ? found : file_find_in("/usr/sbin", name, X_OK);
}

static bool read_version(char *path, struct server_version *version, struct error *error)
{
	struct program_run run = program_run(path, "--version");
	bool read = run.succeeded && run.lines.count && strstr(*run.lines.items, NAME) &&
	            server_version_parse(strstr(*run.lines.items, NAME), version);

	words_finish(&run.lines);
	return read || fail(error, "%s does not work: %s", path,
	                    run.succeeded ? "it names no version of " NAME : run.how.message);
}

/* Takes over path, which may be NULL. */
static void consider(struct nats_program *best, char *path, struct error *error)
{
	struct nats_program candidate = {.path = path};

	if (path && read_version(path, &candidate.version, error) &&
	    server_version_is_before(best->version, candidate.version)) {
		path = best->path;
		*best = candidate;
	}
	free(path);
}

bool nats_program_find(struct nats_program *program, const char *setting, struct error *error)
{
	*program = (struct nats_program){0};
	if (setting && *setting) {
		error_format(error, "there is no program %s", setting);
		consider(program,
		         strchr(setting, '/') ? realpath(setting, NULL) : find_on_host(setting),
		         error);
		return program->path || fail_within(error, SETTING);
	}
	error_format(error, "there is no " NAME " on PATH or installed with kvyard; install one "
	                    "(apt-get install " NAME "), or name it in " SETTING);
	consider(program, find_on_host(NAME), error);
	consider(program, file_find_installed(NATS_FROM_PROGRAMS, NAME, X_OK), error);
	return program->path != NULL;
}
