#include "loop/child.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define REPORT_FD (CHILD_LINK_FD + 1)
#define SPARE_FD 16 /* above every number that the child's descriptors are moved to */

struct child {
	struct child_spec spec;
	pid_t pid;
	bool running;
	struct event *ended;
	struct event *readable;
	int output;
	char line[1024]; /* longer lines are split */
	size_t line_length;
};

static bool take_user(const struct child_user *user)
{
	return !user || (setgroups(user->group_count, user->groups) == 0 &&
	                 setgid(user->groups[0]) == 0 && setuid(user->uid) == 0);
}

/* Between fork and exec only async-signal-safe calls are allowed. */
static _Noreturn void become(const struct child_spec *spec, pid_t parent, int output, int report)
{
	sigset_t none;

	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	if (!spec->joins_group)
		setsid();
	report = fcntl(report, F_DUPFD, SPARE_FD);
	int link = spec->link ? fcntl(spec->link, F_DUPFD, SPARE_FD) : -1;
	if (output >= 0) {
		dup2(output, STDOUT_FILENO);
		dup2(output, STDERR_FILENO);
	}
	dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
	if (link >= 0)
		dup2(link, CHILD_LINK_FD);
	else
		close(CHILD_LINK_FD);
	dup3(report, REPORT_FD, O_CLOEXEC);
	closefrom(REPORT_FD + 1);
	if ((!spec->directory || chdir(spec->directory) == 0) && take_user(spec->user)) {
		/* A change of user clears this, so it comes second. */
		prctl(PR_SET_PDEATHSIG, spec->orphan_signal);
		/* Not execvpe(), which would search the parent's PATH. */
		if (spec->environment)
			environ = (char **)spec->environment;
		if (getppid() == parent)
			execvp(spec->argv[0], spec->argv);
	}
	int cause = errno;
	_exit(write(REPORT_FD, &cause, sizeof(cause)) < 0 ? 126 : 127);
}

static void end_line(struct child *child)
{
	child->line[child->line_length] = '\0';
	if (child->line_length > 0)
		child->spec.line(child->spec.context, child->line);
	child->line_length = 0;
}

static bool read_output(struct child *child)
{
	char data[16384];
	ssize_t count = read(child->output, data, sizeof(data));

	if (count == 0)
		event_del(child->readable);
	for (ssize_t i = 0; i < count; i++) {
		bool breaks = data[i] == '\n' || data[i] == '\r';

		if (!breaks)
			child->line[child->line_length++] = data[i];
		if (breaks || child->line_length == sizeof(child->line) - 1)
			end_line(child);
	}
	return count > 0;
}

static void on_readable(UNUSED evutil_socket_t fd, UNUSED short what, void *child)
{
	read_output(child);
}

/* The group is signalled before its leader is reaped, while its id cannot be reused. */
static void reap(struct child *child)
{
	child_signal(child, SIGKILL);
	while (waitpid(child->pid, NULL, 0) < 0 && errno == EINTR)
		continue;
	child->running = false;
}

static bool has_ended(const struct child *child, siginfo_t *end)
{
	*end = (siginfo_t){0};
	return waitid(P_PID, child->pid, end, WEXITED | WNOHANG | WNOWAIT) == 0 && end->si_pid != 0;
}

bool child_is_running(const struct child *child)
{
	siginfo_t end;

	return child->running && !has_ended(child, &end);
}

static void on_sigchld(UNUSED evutil_socket_t number, UNUSED short what, void *context)
{
	struct child *child = context;
	siginfo_t end;
	char how[80];

	if (!child->running || !has_ended(child, &end))
		return;
	reap(child);
	if (child->readable) {
		/* A pipe holds 64 KiB; a process that left the group could refill it for ever. */
		for (int reads = 0; reads < 8 && read_output(child); reads++)
			continue;
		end_line(child);
	}
	if (end.si_code == CLD_EXITED)
		snprintf(how, sizeof(how), "exited with status %d", end.si_status);
	else
		snprintf(how, sizeof(how), "was killed by signal %d (%s)", end.si_status,
		         strsignal(end.si_status));
	child->spec.exited(child->spec.context, end.si_code == CLD_EXITED && end.si_status == 0,
	                   how);
}

/* Returns the errno that kept the program from starting, or 0. */
static int launch(struct child *child, int output)
{
	pid_t parent = getpid();
	sigset_t all, before;
	int report[2];
	int cause = 0;

	if (pipe2(report, O_CLOEXEC) != 0)
		return errno;
	/* Until it has reset them, a signal to the child would run the parent's handlers. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	child->pid = fork();
	if (child->pid == 0)
		become(&child->spec, parent, output, report[1]);
	child->running = child->pid > 0;
	if (!child->running)
		cause = errno;
	close(report[1]);
	if (read(report[0], &cause, sizeof(cause)) < 0)
		cause = errno;
	close(report[0]);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return cause;
}

struct child *child_spawn(struct loop *loop, const struct child_spec *spec, struct error *error)
{
	int output[2] = {-1, -1};

	if (spec->line && pipe2(output, O_CLOEXEC) != 0) {
		error_format(error, "cannot run %s: %m", spec->argv[0]);
		return NULL;
	}
	struct child *child = xcalloc(1, sizeof(*child));
	child->spec = *spec;
	child->output = output[0];
	child->ended = evsignal_new(loop_base(loop), SIGCHLD, on_sigchld, child);
	evsignal_add(child->ended, NULL);
	int cause = launch(child, output[1]);
	if (spec->line) {
		close(output[1]);
		evutil_make_socket_nonblocking(child->output);
		child->readable = event_new(loop_base(loop), child->output, EV_READ | EV_PERSIST,
		                            on_readable, child);
		event_add(child->readable, NULL);
	}
	if (cause) {
		bool relative =
			spec->directory && spec->argv[0][0] != '/' && strchr(spec->argv[0], '/');

		error_format(error, "cannot run %s%s%s: %s", relative ? spec->directory : "",
		             relative ? "/" : "", spec->argv[0], strerror(cause));
		child_destroy(child);
		return NULL;
	}
	return child;
}

pid_t child_pid(const struct child *child)
{
	return child->pid;
}

void child_signal(struct child *child, int number)
{
	if (child->running)
		kill(child->spec.joins_group ? child->pid : -child->pid, number);
}

void child_destroy(struct child *child)
{
	if (!child)
		return;
	if (child->running)
		reap(child);
	event_free(child->ended);
	if (child->readable) {
		event_free(child->readable);
		close(child->output);
	}
	free(child);
}
