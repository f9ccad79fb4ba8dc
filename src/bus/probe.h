/*
 * One look at a NATS server with a member's login. It publishes nothing that a member would hear,
 * and changes nothing.
 */
#pragma once

#include "bus/bus.h"
#include "bus/server_version.h"

#include "control.pb-c.h"

enum probe_result {
	PROBE_UNREACHABLE,
	PROBE_REFUSED, /* by either side */
	PROBE_JOINED,
};

struct probe_report {
	enum probe_result result;
	struct error why; /* unless it joined */
	bool has_version;
	struct server_version version;
	Kvy__Beacon *beacon; /* for message_free(); or NULL */
	time_t heard;        /* when that came */

	/* The rest is for a frontend's login only. */
	bool jetstream_answers;
	struct error why_silent;
	uint64_t last_revision; /* no record's is later; 0 with no bucket */
	/* These two also need the login's secret. */
	struct error fault; /* the server's own words, or empty */
	bool defers_sync;   /* it acknowledges a change before that is on disk */
};

/* Blocks, and with wants_beacon waits some seconds for a frontend's. login has one URL. */
struct probe_report bus_probe(const struct bus_login *login, enum member_kind kind,
                              const char *name, bool wants_beacon);
