#include "worker/engines/launcher.h"
#include "base/digest.h"
#include "base/file.h"
#include "base/log.h"
#include "base/net.h"
#include "worker/engines/resources.h"

#include <ftw.h>
#include <grp.h>
#include <pwd.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define DEFAULT_USER "kvyard-engine"
/* Below the ports that the kernel hands out, so that none is taken during a long load. */
#define FIRST_PORT 20000
#define PORT_COUNT 10000
#define PORT_ATTEMPTS 200

bool launcher_has_builtin(const struct launcher *launcher)
{
	struct error ignored;

	return access(launcher->builtin, X_OK) == 0 &&
	       resources_check_llama_server(launcher->settings, launcher->builtin, &ignored);
}

/* A name in the abstract namespace keeps every kvyard on the host off the port. */
int launcher_reserve_port(int *lock, struct error *error)
{
	for (int attempt = 0; attempt < PORT_ATTEMPTS; attempt++) {
		int port = FIRST_PORT + (int)(random_u64() % PORT_COUNT);
		struct sockaddr_un name = {.sun_family = AF_UNIX};
		char address[32];
		struct error ignored;

		snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "kvyard-port-%d", port);
		snprintf(address, sizeof(address), "127.0.0.1:%d", port);
		int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
		int trial = bind(fd, (struct sockaddr *)&name, sizeof(name)) == 0
		                    ? net_listen_tcp(address, &ignored)
		                    : -1;
		if (trial >= 0) {
			close(trial);
			*lock = fd;
			return port;
		}
		close(fd);
	}
	error_format(error, "no port from %d to %d is free", FIRST_PORT,
	             FIRST_PORT + PORT_COUNT - 1);
	return 0;
}

static int open_directory(const char *path, UNUSED const struct stat *status, int kind,
                          UNUSED struct FTW *walk)
{
	return kind == FTW_D ? chmod(path, 0755) : 0;
}

/* Another user may pass through the worker's directories, and list only the model's own. */
void launcher_share_files(const struct launcher *launcher, const char *entry)
{
	size_t base = strlen(launcher->settings->dir);
	char *path = xstrdup(entry);

	if (launcher->has_user && strncmp(entry, launcher->settings->dir, base) == 0 &&
	    entry[base] == '/') {
		nftw(entry, open_directory, 16, FTW_PHYS);
		for (char *slash; (slash = strrchr(path + base, '/'));) {
			*slash = '\0';
			chmod(path, 0711);
		}
	}
	free(path);
}

void launcher_share_socket(const struct launcher *launcher, const char *path)
{
	if (launcher->has_user && chown(path, launcher->user.uid, -1) != 0)
		log_warn("cannot open %s to the engines' user: %m", path);
}

void launcher_remove_socket(const char *path)
{
	char *directory = xformat("%s.d", path);

	unlink(path);
	directory_remove(directory);
	free(directory);
}

void launcher_close(int *fd)
{
	if (*fd)
		close(*fd);
	*fd = 0;
}

static bool find_user(struct launcher *launcher, struct error *error)
{
	const char *chosen = launcher->settings->engine_user;
	const struct passwd *entry =
		chosen || geteuid() == 0 ? getpwnam(chosen ? chosen : DEFAULT_USER) : NULL;
	struct child_user *user = &launcher->user;
	int count = COUNT_OF(user->groups);

	if (!entry || entry->pw_uid == geteuid())
		return entry || !chosen || fail(error, "there is no user named %s", chosen);
	if (geteuid() != 0)
		return fail(error, "only a worker that is root can run engines as %s", chosen);
	if (getgrouplist(entry->pw_name, entry->pw_gid, user->groups, &count) < 0)
		return fail(error, "%s is in more than %zu groups", entry->pw_name,
		            COUNT_OF(user->groups));
	user->uid = entry->pw_uid;
	user->group_count = (size_t)count;
	launcher->has_user = true;
	return (chown(launcher->workspace, entry->pw_uid, entry->pw_gid) == 0 &&
	        chmod(launcher->settings->dir, 0711) == 0) ||
	       fail(error, "cannot give %s to %s: %m", launcher->workspace, entry->pw_name);
}

bool launcher_init(struct launcher *launcher, const struct settings *settings, struct error *error)
{
	*launcher = (struct launcher){.settings = settings, .sockets_fd = -1};
	launcher->sockets = xformat("%s/sockets", settings->dir);
	launcher->workspace = xformat("%s/workspace", settings->dir);
	launcher->builtin = resources_engine_path(settings, error);
	if (!launcher->builtin)
		return false;
	directory_remove(launcher->sockets);
	launcher->sockets_fd = directory_lock(launcher->sockets, error);
	return launcher->sockets_fd >= 0 && directory_create(launcher->workspace, error) &&
	       (find_user(launcher, error) ||
	        fail_within(error, "--engine-user (KVYARD_ENGINE_USER)"));
}

void launcher_finish(struct launcher *launcher)
{
	if (launcher->sockets_fd > 0)
		close(launcher->sockets_fd);
	free(launcher->sockets);
	free(launcher->workspace);
	free(launcher->builtin);
}
