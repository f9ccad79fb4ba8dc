/* What the checks of `kvyard doctor` share. */
#pragma once

#include "bus/server_version.h"
#include "cli/command.h"
#include "cluster/member.h"

#define FIX_VERSION "run one version of kvyard on every host"

enum finding {
	FINDING_OK,
	FINDING_SKIPPED,
	FINDING_WARNING, /* kvyard runs, but with less */
	FINDING_PROBLEM,
};

struct doctor {
	struct invocation *call;
	const struct join *join; /* NULL without a usable one */
	json_t *checks;
	size_t problems;
	bool has_told_trouble;
};

/* fix is NULL where there is nothing to do, or where the text says it. */
void doctor_note(struct doctor *doctor, enum finding finding, const char *check, const char *fix,
                 const char *format, ...) PRINTF(5, 6);

/* server is a program's path, or a URL. */
void doctor_note_nats_version(struct doctor *doctor, const char *server,
                              struct server_version version);
/* A frontend's reason why it can write no record; empty for none. Only the first is noted. */
void doctor_note_trouble(struct doctor *doctor, const char *trouble);

void doctor_check_host(struct doctor *doctor);
/* Needs a join file. */
void doctor_check_membership(struct doctor *doctor);
void doctor_check_peers(struct doctor *doctor);
