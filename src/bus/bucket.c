#include "bus/bucket.h"
#include "base/digest.h"
#include "base/log.h"
#include "bus/internal.h"

#include <string.h>

#define OPEN_TIMEOUT MINUTE /* three servers first elect a leader */
#define ANSWER_TIMEOUT_MS 2000
#define ENTRY_TIMEOUT_MS 10000
#define REPLICAS 3
#define RETRY_MS 100
#define RECONNECT_LAG (2 * SECOND)
#define RECONNECT_POLL_MS 10

struct bucket {
	struct bus_connection *connection;
	jsCtx *jetstream;
	kvStore *store;
	struct digest last_refusal; /* of its text, so that the log has it once */
};

/* Only the wording tells a server that stands alone from a cluster that is still forming. */
static natsStatus create_store(struct bucket *bucket, kvConfig *config)
{
	natsStatus status = js_CreateKeyValue(&bucket->store, bucket->jetstream, config);
	const char *detail = nats_GetLastError(NULL);

	if (status == NATS_OK || !detail || !strstr(detail, "non-clustered"))
		return status;
	config->Replicas = 1;
	return js_CreateKeyValue(&bucket->store, bucket->jetstream, config);
}

static natsStatus open_store(struct bucket *bucket, kvy_time deadline)
{
	jsOptions options;
	kvConfig config;

	jsOptions_Init(&options);
	options.Wait = ANSWER_TIMEOUT_MS;
	natsStatus status =
		natsConnection_JetStream(&bucket->jetstream, bucket->connection->nats, &options);
	kvConfig_Init(&config);
	config.Replicas = REPLICAS;
	config.Bucket = BUCKET;
	config.StorageType = js_FileStorage;
	while (bucket->jetstream && !bucket->store && clock_now() < deadline) {
		status = js_KeyValue(&bucket->store, bucket->jetstream, BUCKET);
		if (status == NATS_NOT_FOUND)
			status = create_store(bucket, &config);
		if (status != NATS_OK)
			nats_Sleep(RETRY_MS);
	}
	return status;
}

/* The watcher's server may be behind the leader, as one is that has just come back. */
static natsStatus read_after(struct bucket *bucket, uint64_t sequence, bucket_reader *read,
                             void *context, struct error *error)
{
	struct bucket_state state = {0};

	if (bucket_inspect(bucket, &state) != BUCKET_OK || state.last_sequence < sequence)
		return NATS_TIMEOUT;
	while (sequence < state.last_sequence) {
		struct bucket_entry *entry;
		enum bucket_status status = bucket_fetch(bucket, ++sequence, &entry);

		if (status == BUCKET_NOT_FOUND)
			continue;
		if (status != BUCKET_OK)
			return NATS_TIMEOUT;
		bool taken = read(context, entry, error);
		free(entry);
		if (!taken)
			return NATS_INVALID_ARG;
	}
	return NATS_OK;
}

/* NATS_INVALID_ARG when the reader refuses an entry. */
static natsStatus read_all(struct bucket *bucket, bucket_reader *read, void *context,
                           struct error *error)
{
	kvWatcher *watcher = NULL;
	kvEntry *found = NULL;
	uint64_t sequence = 0;
	natsStatus status = kvStore_WatchAll(&watcher, bucket->store, NULL);

	while (status == NATS_OK &&
	       (status = kvWatcher_Next(&found, watcher, ENTRY_TIMEOUT_MS)) == NATS_OK && found) {
		const struct bucket_entry entry = {kvEntry_Key(found), kvEntry_Revision(found),
		                                   kvEntry_Value(found),
		                                   (size_t)kvEntry_ValueLen(found)};

		if (!read(context, &entry, error))
			status = NATS_INVALID_ARG;
		sequence = entry.sequence;
		kvEntry_Destroy(found);
		found = NULL;
	}
	kvWatcher_Destroy(watcher);
	return status == NATS_OK ? read_after(bucket, sequence, read, context, error) : status;
}

static bool load(struct bucket *bucket, bucket_reader *read, void *context, struct error *error)
{
	kvy_time deadline = clock_now() + OPEN_TIMEOUT;
	natsStatus status = open_store(bucket, deadline);
	while (bucket->store && (status = read_all(bucket, read, context, error)) != NATS_OK) {
		if (status == NATS_INVALID_ARG)
			return false;
		/* The watcher may have been placed on a server that is down. */
		if (clock_now() > deadline)
			break;
		nats_Sleep(RETRY_MS);
	}
	return status == NATS_OK || fail(error,
	                                 "cannot open the JetStream bucket '" BUCKET
	                                 "': %s; is JetStream enabled, are enough of its servers "
	                                 "running, and have their disks room?",
	                                 natsStatus_GetText(status));
}

struct bucket *bucket_open(struct bus *bus, bucket_reader *read, void *context, struct error *error)
{
	struct bucket *bucket = xcalloc(1, sizeof(*bucket));

	bucket->connection = &bus->jetstream;
	if (!bus_dial(bus, bucket->connection, error))
		error_prefix(error, "cannot join NATS at %s", bus->login->url);
	else if (load(bucket, read, context, error))
		return bucket;
	bucket_close(bucket);
	return NULL;
}

void bucket_interrupt(struct bucket *bucket)
{
	bus_hang_up(bucket->connection);
}

void bucket_close(struct bucket *bucket)
{
	if (!bucket)
		return;
	kvStore_Destroy(bucket->store);
	jsCtx_Destroy(bucket->jetstream);
	free(bucket);
}

/* nats.c would keep a request while it reconnects, and send it long after we have given up. */
static bool is_reachable(const struct bucket *bucket)
{
	const struct bus_connection *own = bucket->connection, *core = &own->bus->core;

	/* A frontend looks ready as soon as its other connection is back. */
	while (own->lost_at && own->wanted && !core->lost_at &&
	       clock_now() < core->reconnected_at + RECONNECT_LAG)
		nats_Sleep(RECONNECT_POLL_MS);
	return !own->lost_at;
}

static bool means_full(jsErrCode code, const char *detail)
{
	return code == JSAccountResourcesExceededErr || code == JSInsufficientResourcesErr ||
	       code == JSStorageResourcesExceededErr || strstr(detail, "no space left") ||
	       strstr(detail, "quota exceeded") || strstr(detail, "maximum bytes exceeded") ||
	       strstr(detail, "maximum messages exceeded");
}

static void log_refusal(struct bucket *bucket, const char *detail)
{
	const struct digest refusal = digest_of(detail, strlen(detail));

	if (!digest_matches(&bucket->last_refusal, refusal.bytes, DIGEST_SIZE))
		log_warn("JetStream answered: %s", detail);
	bucket->last_refusal = refusal;
}

/* For the outcome of this thread's last call of nats.c. */
static enum bucket_status classify(struct bucket *bucket, natsStatus status, jsErrCode code)
{
	if (status == NATS_OK)
		return BUCKET_OK;
	if (code == JSStreamNotFoundErr)
		return BUCKET_GONE;
	if (status == NATS_NOT_FOUND)
		return BUCKET_NOT_FOUND;
	if (code == JSStreamWrongLastSequenceErr)
		return BUCKET_CONFLICT;
	if (!is_reachable(bucket))
		return BUCKET_UNREACHABLE;
	if (status == NATS_TIMEOUT || status == NATS_NO_RESPONDERS || code == JSClusterNotAvailErr)
		return BUCKET_SILENT;

	const char *detail = nats_GetLastError(NULL);
	if (!detail)
		detail = natsStatus_GetText(status);
	log_refusal(bucket, detail);
	return means_full(code, detail) ? BUCKET_FULL : BUCKET_FAILING;
}

/* nats-server 2.15 answers no write once its disk has filled, and says why only in its health. */
static enum bucket_status explain_silence(struct bucket *bucket)
{
	struct error fault;

	if (!accounts_find_fault(bucket->connection->bus->login, &fault))
		return BUCKET_SILENT;
	log_refusal(bucket, fault.message);
	return means_full(0, fault.message) ? BUCKET_FULL : BUCKET_SILENT;
}

bool bucket_lacks_leader(const jsStreamInfo *stream)
{
	return stream->Config->Replicas > 1 && stream->Cluster && !stream->Cluster->Leader;
}

enum bucket_status bucket_inspect(struct bucket *bucket, struct bucket_state *state)
{
	jsStreamInfo *info = NULL;
	jsErrCode code = 0;

	if (!is_reachable(bucket))
		return BUCKET_UNREACHABLE;
	natsStatus status = js_GetStreamInfo(&info, bucket->jetstream, BUCKET_STREAM, NULL, &code);
	if (status != NATS_OK)
		return status == NATS_NOT_FOUND ? BUCKET_GONE : classify(bucket, status, code);
	*state = (struct bucket_state){info->State.LastSeq, info->State.Msgs};
	bool leaderless = bucket_lacks_leader(info);
	jsStreamInfo_Destroy(info);
	return leaderless ? BUCKET_SILENT : BUCKET_OK;
}

/* Destroys the message. */
static struct bucket_entry *entry_of(natsMsg *message)
{
	const char *key = natsMsg_GetSubject(message) + strlen(BUCKET_SUBJECT_PREFIX);
	size_t key_size = strlen(key) + 1;
	size_t size = (size_t)natsMsg_GetDataLength(message);
	struct bucket_entry *entry = xmalloc(sizeof(*entry) + key_size + size);
	char *key_copy = memcpy(entry + 1, key, key_size);
	uint8_t *data = (uint8_t *)key_copy + key_size;

	if (size)
		memcpy(data, natsMsg_GetData(message), size);
	*entry = (struct bucket_entry){key_copy, natsMsg_GetSequence(message), data, size};
	natsMsg_Destroy(message);
	return entry;
}

static enum bucket_status fetch_once(struct bucket *bucket, uint64_t sequence,
                                     struct bucket_entry **entry)
{
	natsMsg *message = NULL;
	jsErrCode code = 0;

	if (!is_reachable(bucket))
		return BUCKET_UNREACHABLE;
	natsStatus status =
		js_GetMsg(&message, bucket->jetstream, BUCKET_STREAM, sequence, NULL, &code);
	if (status == NATS_OK)
		*entry = entry_of(message);
	return classify(bucket, status, code);
}

enum bucket_status bucket_fetch(struct bucket *bucket, uint64_t sequence,
                                struct bucket_entry **entry)
{
	enum bucket_status status = fetch_once(bucket, sequence, entry);
	struct bucket_state state;

	if (status != BUCKET_NOT_FOUND)
		return status;
	status = bucket_inspect(bucket, &state);
	if (status != BUCKET_OK)
		return status;
	/* A new leader may have yet to apply it. */
	return state.last_sequence < sequence ? BUCKET_SILENT : fetch_once(bucket, sequence, entry);
}

/* From the leader: kvStore_Get() takes the word of any replica, however far behind. */
enum bucket_status bucket_find(struct bucket *bucket, const char *key, struct bucket_entry **entry)
{
	natsMsg *message = NULL;
	jsErrCode code = 0;

	if (!is_reachable(bucket))
		return BUCKET_UNREACHABLE;
	char *subject = xformat(BUCKET_SUBJECT_PREFIX "%s", key);
	natsStatus status =
		js_GetLastMsg(&message, bucket->jetstream, BUCKET_STREAM, subject, NULL, &code);
	free(subject);
	if (status == NATS_OK)
		*entry = entry_of(message);
	return classify(bucket, status, code);
}

/* kvStore_Update() does the same, but does not give the server's error code. */
static enum bucket_status publish(struct bucket *bucket, const struct bucket_entry *entry,
                                  bool conditional, uint64_t *held)
{
	jsPubAck *acknowledgement = NULL;
	jsPubOptions options;
	jsErrCode code = 0;

	if (!is_reachable(bucket))
		return BUCKET_UNREACHABLE;
	jsPubOptions_Init(&options);
	options.ExpectLastSubjectSeq = entry->sequence;
	options.ExpectNoMessage = conditional && entry->sequence == 0;
	char *subject = xformat(BUCKET_SUBJECT_PREFIX "%s", entry->key);
	natsStatus status = js_Publish(&acknowledgement, bucket->jetstream, subject, entry->data,
	                               (int)entry->size, &options, &code);
	free(subject);
	if (status == NATS_OK)
		*held = acknowledgement->Sequence;
	jsPubAck_Destroy(acknowledgement);
	return classify(bucket, status, code);
}

/* What became of a write, going by the key's entry; `untouched` if that is the one to replace. */
static enum bucket_status look_up_outcome(struct bucket *bucket, const struct bucket_entry *entry,
                                          enum bucket_status untouched, uint64_t *held)
{
	struct bucket_entry *found;
	enum bucket_status status = bucket_find(bucket, entry->key, &found);

	if (status != BUCKET_OK)
		return status;
	bool ours =
		found->size == entry->size && memcmp(found->data, entry->data, entry->size) == 0;
	*held = found->sequence;
	free(found);
	return *held <= entry->sequence ? untouched : ours ? BUCKET_OK : BUCKET_CONFLICT;
}

enum bucket_status bucket_write(struct bucket *bucket, const struct bucket_entry *entry,
                                bool either_will_do, uint64_t *held)
{
	enum bucket_status status = BUCKET_NOT_FOUND;

	/*
	 * A cluster of nats-server 2.9 refuses a second creation of a key only after replicating
	 * it. A server that then crashes forgets the refusal, and numbers all later entries
	 * wrongly. So we look first, and set no condition where frontends race.
	 */
	if (entry->sequence == 0)
		status = look_up_outcome(bucket, entry, BUCKET_SILENT, held);
	if (status != BUCKET_NOT_FOUND)
		return status;
	status = publish(bucket, entry, !either_will_do, held);
	if (status == BUCKET_CONFLICT)
		return look_up_outcome(bucket, entry, BUCKET_SILENT, held);
	if (status != BUCKET_SILENT)
		return status;
	/* A lost reply may hide a success. */
	status = look_up_outcome(bucket, entry, BUCKET_NOT_FOUND, held);
	return status == BUCKET_NOT_FOUND ? explain_silence(bucket) : status;
}

/* A KV purge would leave a marker, and could erase a later entry. */
enum bucket_status bucket_erase(struct bucket *bucket, const char *key, uint64_t sequence)
{
	jsOptions options;
	jsErrCode code = 0;

	if (!is_reachable(bucket))
		return BUCKET_UNREACHABLE;
	char *subject = xformat(BUCKET_SUBJECT_PREFIX "%s", key);
	jsOptions_Init(&options);
	options.Stream.Purge.Subject = subject;
	options.Stream.Purge.Sequence = sequence + 1;
	natsStatus status = js_PurgeStream(bucket->jetstream, BUCKET_STREAM, &options, &code);
	free(subject);
	return classify(bucket, status, code);
}
