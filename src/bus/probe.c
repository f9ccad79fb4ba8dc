#include "bus/probe.h"
#include "base/message.h"
#include "base/net.h"
#include "bus/internal.h"
#include "records/records.h"

#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define TIMEOUT_MS 5000
#define GREETING "INFO "
#define MAX_GREETING 16384

/* nats.c keeps the server's greeting to itself, but that comes before TLS and the login. */
static bool read_version(natsConnection *connection, struct server_version *version)
{
	char line[MAX_GREETING] = "";
	struct host_port address;
	struct error ignored;

	natsConnection_GetConnectedUrl(connection, line, sizeof(line));
	char *place = strstr(line, "://");
	if (!place)
		return false;
	place += strlen("://");
	place[strcspn(place, "/")] = '\0';
	int fd = net_parse(place, "4222", &address, &ignored)
	                 ? net_dial_blocking(&address, TIMEOUT_MS * MILLISECOND)
	                 : -1;
	if (fd < 0)
		return false;
	ssize_t size = recv(fd, line, sizeof(line) - 1, 0);
	close(fd);
	line[size > 0 ? size : 0] = '\0';
	const char *field = strstr(line, "\"version\":");
	return strncmp(line, GREETING, strlen(GREETING)) == 0 && field &&
	       server_version_parse(field, version);
}

static void listen_for_beacon(natsConnection *connection, const char *name,
                              struct probe_report *report)
{
	natsSubscription *subscription = NULL;
	natsMsg *message = NULL;

	if (natsConnection_SubscribeSync(&subscription, connection,
	                                 subject_for(TOPIC_BEACON, name, "*").text) == NATS_OK &&
	    natsSubscription_NextMsg(&message, subscription, TIMEOUT_MS) == NATS_OK)
		report->beacon = message_unpack(&kvy__beacon__descriptor, natsMsg_GetData(message),
		                                (size_t)natsMsg_GetDataLength(message));
	report->heard = time(NULL);
	natsMsg_Destroy(message);
	natsConnection_Close(connection);
	natsSubscription_Destroy(subscription);
}

static natsStatus add_origin(jsCtx *jetstream, uint64_t *revision)
{
	struct record_key key = record_key_of(RECORD_ORIGIN, ORIGIN_RECORD, NULL);
	const struct record record = {.key = key.text, .kind = RECORD_ORIGIN};
	char *subject = xformat(BUCKET_SUBJECT_PREFIX "%s", key.text);
	natsMsg *message = NULL;
	natsStatus status = js_GetLastMsg(&message, jetstream, BUCKET_STREAM, subject, NULL, NULL);
	struct error ignored;
	void *origin = NULL;

	if (status == NATS_OK)
		record_decode(&record, (const uint8_t *)natsMsg_GetData(message),
		              (size_t)natsMsg_GetDataLength(message), &origin, &ignored);
	if (origin)
		*revision += ((const Kvy__Origin *)origin)->revision;
	message_free(origin);
	natsMsg_Destroy(message);
	free(subject);
	return status;
}

static void inspect_jetstream(natsConnection *connection, struct probe_report *report)
{
	jsStreamInfo *stream = NULL;
	jsCtx *jetstream = NULL;
	natsStatus status = natsConnection_JetStream(&jetstream, connection, NULL);

	if (status == NATS_OK)
		status = js_GetStreamInfo(&stream, jetstream, BUCKET_STREAM, NULL, NULL);
	if (status == NATS_OK) {
		report->last_revision = stream->State.LastSeq;
		status = bucket_lacks_leader(stream)
		                 ? NATS_TIMEOUT
		                 : add_origin(jetstream, &report->last_revision);
	}
	report->jetstream_answers = status == NATS_OK || status == NATS_NOT_FOUND;
	error_format(&report->why_silent, "%s", natsStatus_GetText(status));
	jsStreamInfo_Destroy(stream);
	jsCtx_Destroy(jetstream);
}

static bool defers_sync(const struct bus_login *login)
{
	json_t *variables = accounts_ask_server(login, "VARZ");
	const json_t *config = json_object_get(json_object_get(variables, "jetstream"), "config");
	bool defers = config && !json_is_true(json_object_get(config, "sync_always"));

	json_decref(variables);
	return defers;
}

/* A server that is stuck in a JetStream call reads nothing more from that connection. */
static void inspect_storage(const struct bus_login *login, struct probe_report *report)
{
	natsConnection *connection = NULL;

	if (login_once(&connection, login, &report->why_silent) == NATS_OK)
		inspect_jetstream(connection, report);
	natsConnection_Destroy(connection);
	accounts_find_fault(login, &report->fault);
	report->defers_sync = defers_sync(login);
}

struct probe_report bus_probe(const struct bus_login *login, enum member_kind kind,
                              const char *name, bool wants_beacon)
{
	struct probe_report report = {.result = PROBE_UNREACHABLE};
	natsConnection *connection = NULL;
	natsStatus status = login_once(&connection, login, &report.why);

	if (status == NATS_CONNECTION_AUTH_FAILED)
		report.result = PROBE_REFUSED;
	if (status == NATS_OK) {
		report.result = PROBE_JOINED;
		report.has_version = read_version(connection, &report.version);
		if (kind == MEMBER_FRONTEND)
			inspect_storage(login, &report);
		if (wants_beacon)
			listen_for_beacon(connection, name, &report);
	}
	natsConnection_Destroy(connection);
	nats_CloseAndWait(TIMEOUT_MS);
	return report;
}
