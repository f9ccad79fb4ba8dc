#include "bus/usage_stream.h"
#include "base/json_text.h"
#include "bus/internal.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <string.h>
#include <time.h>

#define STREAM "kvyard_usage"
#define SUBJECT_PREFIX "kvyard.usage."
#define ANSWER_TIMEOUT_MS 2000

struct usage_stream {
	struct bus_connection *connection;
	jsCtx *jetstream;
};

struct usage_stream *usage_stream_create(struct bus *bus)
{
	struct usage_stream *stream = xcalloc(1, sizeof(*stream));
	jsOptions options;

	jsOptions_Init(&options);
	options.Wait = ANSWER_TIMEOUT_MS;
	stream->connection = &bus->jetstream;
	if (natsConnection_JetStream(&stream->jetstream, bus->jetstream.nats, &options) != NATS_OK)
		abort();
	return stream;
}

void usage_stream_destroy(struct usage_stream *stream)
{
	jsCtx_Destroy(stream->jetstream);
	free(stream);
}

/* nats.c would keep a request while it reconnects, and send it after a later one has failed. */
static bool check_connection(const struct usage_stream *stream, struct error *error)
{
	return !stream->connection->lost_at ||
	       fail(error, "the frontend has lost its connection to NATS");
}

/* For the outcome of this thread's last call of nats.c. */
static bool check(natsStatus status, struct error *error)
{
	const char *detail = nats_GetLastError(NULL);

	if (status == NATS_TIMEOUT || status == NATS_NO_RESPONDERS)
		return fail(error, "JetStream is not answering");
	return status == NATS_OK || fail(error, "JetStream answered: %s",
	                                 detail && *detail ? detail : natsStatus_GetText(status));
}

/* With as many replicas as the bucket. */
static natsStatus add_stream(struct usage_stream *stream, kvy_duration retention)
{
	jsStreamInfo *bucket = NULL;
	jsStreamConfig config;
	natsStatus status = js_GetStreamInfo(&bucket, stream->jetstream, BUCKET_STREAM, NULL, NULL);

	if (status != NATS_OK)
		return status;
	jsStreamConfig_Init(&config);
	config.Name = STREAM;
	config.Subjects = (const char *[]){SUBJECT_PREFIX ">"};
	config.SubjectsLen = 1;
	config.Storage = js_FileStorage;
	config.Replicas = bucket->Config->Replicas;
	config.MaxMsgsPerSubject = 1;
	/* A limit in bytes would reserve them, and be refused on a small disk. */
	config.MaxMsgs = USAGE_MAX_PAGES;
	config.MaxAge = retention ? retention : USAGE_DEFAULT_RETENTION;
	jsStreamInfo_Destroy(bucket);
	return js_AddStream(NULL, stream->jetstream, &config, NULL, NULL);
}

bool usage_stream_prepare(struct usage_stream *stream, kvy_duration retention, struct error *error)
{
	jsStreamInfo *info = NULL;

	if (!check_connection(stream, error))
		return false;
	natsStatus status = js_GetStreamInfo(&info, stream->jetstream, STREAM, NULL, NULL);
	if (status == NATS_NOT_FOUND) {
		status = add_stream(stream, retention);
	} else if (status == NATS_OK && retention && info->Config->MaxAge != retention) {
		info->Config->MaxAge = retention;
		status = js_UpdateStream(NULL, stream->jetstream, info->Config, NULL, NULL);
	}
	jsStreamInfo_Destroy(info);
	return check(status, error);
}

bool usage_stream_write(struct usage_stream *stream, const struct usage_page *page,
                        struct error *error)
{
	if (!check_connection(stream, error))
		return false;
	char *subject = xformat(SUBJECT_PREFIX "%s", page->name);
	natsStatus status = js_Publish(NULL, stream->jetstream, subject, page->data,
	                               (int)page->size, NULL, NULL);

	free(subject);
	return check(status, error);
}

/*
 * Sets *message to the first one from that sequence number on, or to NULL past the last. nats.c can
 * ask this only of any replica, however far behind, and not of the leader.
 */
static bool fetch_next(struct usage_stream *stream, uint64_t sequence, json_t **message,
                       struct error *error)
{
	char question[96];
	natsMsg *reply = NULL;

	*message = NULL;
	snprintf(question, sizeof(question),
	         "{\"seq\":%" PRIu64 ",\"next_by_subj\":\"" SUBJECT_PREFIX ">\"}", sequence);
	if (!check_connection(stream, error) ||
	    !check(natsConnection_RequestString(&reply, stream->connection->nats,
	                                        "$JS.API.STREAM.MSG.GET." STREAM, question,
	                                        ANSWER_TIMEOUT_MS),
	           error))
		return false;
	json_t *answer =
		json_loadb(natsMsg_GetData(reply), (size_t)natsMsg_GetDataLength(reply), 0, NULL);
	json_int_t code =
		json_integer_value(json_object_get(json_object_get(answer, "error"), "err_code"));

	*message = json_incref(json_object_get(answer, "message"));
	bool answered = *message || code == JSNoMessageFoundErr ||
	                fail(error, "JetStream answered: %.*s", natsMsg_GetDataLength(reply),
	                     natsMsg_GetData(reply));
	json_decref(answer);
	natsMsg_Destroy(reply);
	return answered;
}

static uint64_t sequence_of(const json_t *message)
{
	return (uint64_t)json_integer_value(json_object_get(message, "seq"));
}

static bool is_older(const json_t *message, int64_t since)
{
	struct tm written = {0};

	return strptime(text_of(message, "time"), "%Y-%m-%dT%H:%M:%S", &written) &&
	       timegm(&written) < since;
}

/* Raises *first to a sequence number before which every message is older. */
static bool skip_older(struct usage_stream *stream, int64_t since, uint64_t *first, uint64_t last,
                       struct error *error)
{
	while (*first < last) {
		uint64_t middle = *first + (last - *first) / 2;
		json_t *message;

		if (!fetch_next(stream, middle, &message, error))
			return false;
		if (message && is_older(message, since))
			*first = middle + 1;
		else
			last = middle;
		json_decref(message);
	}
	return true;
}

static bool pass_on(const json_t *message, usage_page_reader *read, void *context,
                    struct error *error)
{
	const char *subject = text_of(message, "subject"), *base64 = text_of(message, "data");
	size_t length = strlen(base64), padding = length - strcspn(base64, "=");
	uint8_t *data = xmalloc(length + 1);
	int size = EVP_DecodeBlock(data, (const uint8_t *)base64, (int)length) - (int)padding;
	const struct usage_page page = {subject + strnlen(subject, strlen(SUBJECT_PREFIX)), data,
	                                size > 0 ? (size_t)size : 0};
	bool taken = read(context, &page, error);

	free(data);
	return taken;
}

bool usage_stream_read(struct usage_stream *stream, int64_t since, usage_page_reader *read,
                       void *context, struct error *error)
{
	jsStreamInfo *info = NULL;
	json_t *message = NULL;

	if (!check_connection(stream, error))
		return false;
	natsStatus status = js_GetStreamInfo(&info, stream->jetstream, STREAM, NULL, NULL);
	if (status != NATS_OK)
		return status == NATS_NOT_FOUND || check(status, error);
	uint64_t next = info->State.FirstSeq ? info->State.FirstSeq : 1, last = info->State.LastSeq;

	jsStreamInfo_Destroy(info);
	bool going = skip_older(stream, since, &next, last, error);
	/* Past `last` too: that is where a page moves when it is written again. */
	while (going && (going = fetch_next(stream, next, &message, error)) && message) {
		next = sequence_of(message) + 1;
		going = pass_on(message, read, context, error);
		json_decref(message);
	}
	return going;
}
