/* The checks that a join file allows: of NATS, of JetStream and of the frontend that is heard. */
#include "base/message.h"
#include "base/units.h"
#include "base/words.h"
#include "bus/high_water.h"
#include "bus/probe.h"
#include "cli/doctor.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#define NOTABLE_SKEW_SECONDS 30
#define HARMFUL_SKEW_SECONDS 3600 /* new certificates are dated back by this much */

#define FIX_CLOCK "set this host's clock and the frontend's, as with `timedatectl set-ntp true`"

static void check_join_file(struct doctor *doctor)
{
	const char *path = doctor->call->settings.join;
	struct error error;
	struct stat file;
	struct tls *tls = tls_create(&doctor->join->identity, &error);

	if (!tls)
		doctor_note(doctor, FINDING_PROBLEM, "join-file",
		            "write a new one with `kvyard node add NAME --replace`", "%s: %s", path,
		            error.message);
	else if (stat(path, &file) == 0 && file.st_mode & S_IROTH)
		doctor_note(doctor, FINDING_WARNING, "join-file", "chmod o-r it",
		            "every user of this host can read the keys in %s", path);
	else
		doctor_note(doctor, FINDING_OK, "join-file", NULL, "%s is that of %s", path,
		            doctor->join->name);
	tls_destroy(tls);
}

static void check_beacon(struct doctor *doctor, const Kvy__Beacon *beacon, time_t heard)
{
	double skew = difftime(heard, beacon->time);
	double size = fmin(fabs(skew), INT32_MAX);
	bool same = strcmp(beacon->version, KVYARD_VERSION) == 0;

	if (size < NOTABLE_SKEW_SECONDS)
		doctor_note(doctor, FINDING_OK, "clock", NULL, "it agrees with the frontend's");
	else
		doctor_note(doctor, size < HARMFUL_SKEW_SECONDS ? FINDING_WARNING : FINDING_PROBLEM,
		            "clock", FIX_CLOCK, "it is %s %s the frontend's",
		            format_duration((kvy_duration)size * SECOND).text,
		            skew > 0 ? "ahead of" : "behind");
	doctor_note(
		doctor, same ? FINDING_OK : FINDING_WARNING, "version", same ? NULL : FIX_VERSION,
		"this is kvyard " KVYARD_VERSION ", and the frontend is %.40s", beacon->version);
	doctor_note_trouble(doctor, beacon->trouble);
}

static void note_login(struct doctor *doctor, const char *url, const struct probe_report *report)
{
	const char *why = report->why.message;

	if (report->result == PROBE_JOINED)
		doctor_note(doctor, FINDING_OK, "nats", NULL, "%s takes these credentials", url);
	else if (report->result == PROBE_UNREACHABLE)
		doctor_note(
			doctor, FINDING_PROBLEM, "nats",
			"start nats-server there and let this host through to its port, or give "
			"--nats-url",
			"cannot reach %s: %s", url, why);
	else if (strstr(why, "clock"))
		doctor_note(doctor, FINDING_PROBLEM, "clock", FIX_CLOCK, "%s: %s", url, why);
	else
		doctor_note(doctor, FINDING_PROBLEM, "credentials", NULL, "%s: %s", url, why);
	if (report->has_version)
		doctor_note_nats_version(doctor, url, report->version);
	if (report->defers_sync && server_version_can_sync(report->version))
		doctor_note(
			doctor, FINDING_WARNING, "nats-server",
			"add `sync_interval: always` to the jetstream section of its nats.conf, "
			"and restart it",
			"%s acknowledges changes before they are on disk", url);
}

/* seen is the high-water mark of this host's frontend. */
static void note_jetstream(struct doctor *doctor, const char *url,
                           const struct probe_report *report, uint64_t seen)
{
	const char *fault = report->fault.message;

	if (strstr(fault, "no space left") || strstr(fault, "quota exceeded"))
		doctor_note(doctor, FINDING_PROBLEM, "jetstream",
		            "make room, then restart that nats-server",
		            "the disk of %s is full, or has been: %s", url, fault);
	else if (!report->jetstream_answers)
		doctor_note(doctor, FINDING_PROBLEM, "jetstream",
		            "enable JetStream for the account, run a majority of the servers, and "
		            "restart any whose disk has been full or has failed",
		            "JetStream is not answering at %s: %s", url,
		            *fault ? fault : report->why_silent.message);
	else if (report->last_revision < seen)
		doctor_note(doctor, FINDING_PROBLEM, "jetstream",
		            "restore a backup (docs/backup.md)",
		            "JetStream has lost records at %s: they end at revision %" PRIu64
		            ", and this frontend has seen %" PRIu64,
		            url, report->last_revision, seen);
	else if (*fault)
		doctor_note(doctor, FINDING_WARNING, "jetstream",
		            "read that server's log, if this lasts", "%s says: %s", url, fault);
	else
		doctor_note(doctor, FINDING_OK, "jetstream", NULL, "it answers at %s", url);
}

static uint64_t read_high_water(struct doctor *doctor)
{
	char *directory = member_directory(&doctor->call->settings);
	struct error error;
	uint64_t seen;

	if (!high_water_load(directory, doctor->join->identity.authority, &seen, &error))
		doctor_note(doctor, FINDING_WARNING, "jetstream", NULL,
		            "cannot tell whether records were lost: %s", error.message);
	free(directory);
	return seen;
}

void doctor_check_membership(struct doctor *doctor)
{
	const struct join *join = doctor->join;
	enum member_kind kind =
		strcmp(join->name, JOIN_FRONTEND) == 0 ? MEMBER_FRONTEND : MEMBER_WORKER;
	struct bus_login login = join->login;
	struct words urls = {0};
	Kvy__Beacon *beacon = NULL;
	time_t heard = 0;
	bool joined = false;

	check_join_file(doctor);
	/* Before the servers are asked, since a frontend that runs keeps raising it. */
	uint64_t seen = kind == MEMBER_FRONTEND ? read_high_water(doctor) : 0;
	words_add_list(&urls, join->login.url);
	for (size_t i = 0; i < urls.count; i++) {
		login.url = urls.items[i];
		const struct probe_report report = bus_probe(&login, kind, join->name, !beacon);

		if (report.beacon) {
			beacon = report.beacon;
			heard = report.heard;
		}
		joined |= report.result == PROBE_JOINED;
		note_login(doctor, login.url, &report);
		if (report.result == PROBE_JOINED && kind == MEMBER_FRONTEND)
			note_jetstream(doctor, login.url, &report, seen);
	}
	if (beacon)
		check_beacon(doctor, beacon, heard);
	else if (joined)
		doctor_note(
			doctor, kind == MEMBER_WORKER ? FINDING_PROBLEM : FINDING_WARNING,
			"frontend", "start one with `kvyard frontend`",
			"none is heard on NATS, so the clock and the version were not compared");
	message_free(beacon);
	words_finish(&urls);
}
