#include "cli/doctor.h"
#include "base/text.h"
#include "http/json.h"

#include <signal.h>
#include <stdarg.h>

static const char *const finding_names[] = {"ok", "skipped", "warning", "problem"};

void doctor_note(struct doctor *doctor, enum finding finding, const char *check, const char *fix,
                 const char *format, ...)
{
	char detail[2 * sizeof(struct error)];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(detail, sizeof(detail), format, arguments);
	va_end(arguments);
	text_make_printable(detail);
	doctor->problems += finding == FINDING_PROBLEM;
	json_array_append_new(doctor->checks, json_pack("{s:s,s:s,s:o,s:s?}", "check", check,
	                                                "status", finding_names[finding], "detail",
	                                                json_lossy_text(detail), "fix", fix));
	if (doctor->call->json)
		return;
	printf("%-9s%-13s%s\n", finding_names[finding], check, detail);
	if (fix)
		printf("%22sTo mend: %s\n", "", fix);
	fflush(stdout);
}

void doctor_note_nats_version(struct doctor *doctor, const char *server,
                              struct server_version version)
{
	const char *flaw = server_version_flaw(version);

	doctor_note(doctor, flaw ? FINDING_WARNING : FINDING_OK, "nats-server",
	            flaw ? "run the newest nats-server, or at least 2.10 (docs/install.md)" : NULL,
	            "%s is version %u.%u.%u%s%s", server, version.major, version.minor,
	            version.patch, flaw ? ", which " : "", flaw ? flaw : "");
}

void doctor_note_trouble(struct doctor *doctor, const char *trouble)
{
	if (!*trouble || doctor->has_told_trouble)
		return;
	doctor->has_told_trouble = true;
	doctor_note(doctor, FINDING_PROBLEM, "jetstream", NULL,
	            "a frontend can change and load nothing: %s", trouble);
}

static bool run(struct invocation *call, struct error *error)
{
	struct doctor doctor = {call, .checks = json_array()};
	struct member_setup setup = {0};
	struct error unusable;

	signal(SIGPIPE, SIG_IGN);
	/* First, because a join file adds to the settings. */
	if (call->settings.join &&
	    member_prepare(&setup, &call->settings, MEMBER_FRONTEND | MEMBER_WORKER, &unusable))
		doctor.join = &setup.join;
	doctor_check_host(&doctor);
	if (doctor.join)
		doctor_check_membership(&doctor);
	else if (call->settings.join)
		doctor_note(
			&doctor, FINDING_PROBLEM, "join-file",
			"copy the file that `kvyard node add` or `kvyard init` wrote, unchanged",
			"%s", unusable.message);
	else
		doctor_note(&doctor, FINDING_SKIPPED, "nats", NULL,
		            "give --join to check NATS, the credentials and the clock");
	doctor_check_peers(&doctor);
	member_finish(&setup);
	if (call->json)
		cli_print_json(
			json_pack("{s:b,s:O}", "ok", !doctor.problems, "checks", doctor.checks));
	json_decref(doctor.checks);
	return !doctor.problems ||
	       fail(error, "found %zu problem%s", doctor.problems, doctor.problems > 1 ? "s" : "");
}

const struct command command_doctor = {
	.name = "doctor",
	.summary = "Show what this host has and lacks, and how to mend it",
	.example = "kvyard doctor\nkvyard doctor --join w1.join --json",
	.roles = ROLE_ADMIN | ROLE_NETWORK | ROLE_STATEFUL | ROLE_MEMBER | ROLE_WORKER | ROLE_PEER |
                 ROLE_UP,
	.run = run,
};
