#include "download/fetch.h"
#include "checkpoint/disk.h"
#include "download/pieces.h"
#include "download/request.h"
#include "download/verifier.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define MAX_CONNECTIONS 8
#define MAX_SPAN 16     /* pieces in one request */
#define MAX_FAILURES 10 /* in a row, with no new byte: about two minutes */
#define NOTE_BYTES (128 * KIB)
#define VERIFY_BYTES (8 * MIB) /* between two turns of the connections */
#define SYNC_PERIOD (10 * SECOND)
#define IDLE_POLL_MS 100

struct file_fetch {
	const Kvy__RemoteFile *file;
	char *path;
	size_t first_piece, piece_count;
	size_t whole_pieces; /* from its start */
	/* Where ranges were last served, past redirects. Without it, one request runs at a time. */
	char *location;
	bool is_dirty;
	bool was_corrupt;
};

struct range_fetch {
	struct remote_fetch *fetch;
	struct remote_request request;
	struct file_fetch *file; /* NULL while it is idle */
	int fd;
	uint64_t offset, end;
	size_t skipped; /* of a redirect's body */
	unsigned round;
	bool is_direct;   /* it went straight to the file's location */
	bool is_accepted; /* its reply is the file's bytes */
	bool is_stale;    /* its file has started again */
};

struct remote_fetch {
	const Kvy__Remote *remote;
	struct remote_site site;
	struct remote_progress *progress;
	struct error *error;
	bool failed;

	struct file_fetch *files;
	size_t verified; /* files, from the first */
	struct file_verifier verifier;
	struct piece_counts pieces;
	uint64_t bytes;
	kvy_time synced;

	CURLM *multi;
	struct range_fetch ranges[MAX_CONNECTIONS];
	size_t connections; /* fewer while the source throttles */
	struct remote_backoff backoff;
	unsigned round; /* requests that fail together count as one failure */
	uint64_t most_done;
	kvy_time paused_until;
};

#define RANGES_EACH(range, fetch)                                                                  \
	for (struct range_fetch * (range) = (fetch)->ranges;                                       \
	     (range) < (fetch)->ranges + MAX_CONNECTIONS; (range)++)

static size_t pieces_in(uint64_t bytes)
{
	return (bytes + PIECE_BYTES - 1) / PIECE_BYTES;
}

size_t remote_count_pieces(const Kvy__Remote *remote)
{
	size_t count = 0;

	for (size_t i = 0; i < remote->n_files; i++)
		count += pieces_in(remote->files[i]->size);
	return count;
}

static uint64_t piece_size(const struct file_fetch *file, size_t piece)
{
	return MIN(file->file->size - piece * PIECE_BYTES, PIECE_BYTES);
}

static uint32_t *count_of(const struct remote_fetch *fetch, const struct file_fetch *file,
                          size_t piece)
{
	return &fetch->pieces.bytes[file->first_piece + piece];
}

/* Stops the fetch, whose error has been set. Always false. */
static bool give_up(struct remote_fetch *fetch, const struct file_fetch *file)
{
	fetch->failed = true;
	return fail_within(fetch->error, "%s", file->file->name);
}

static bool fail_to_write(struct remote_fetch *fetch, const struct file_fetch *file)
{
	if (!fetch->failed)
		error_format(fetch->error, "cannot write %s: %m", file->path);
	fetch->failed = true;
	return false;
}

/* How far the file is on disk without a gap. */
static uint64_t count_whole(const struct remote_fetch *fetch, struct file_fetch *file)
{
	for (; file->whole_pieces < file->piece_count; file->whole_pieces++) {
		uint32_t have = *count_of(fetch, file, file->whole_pieces);

		if (have < piece_size(file, file->whole_pieces))
			return file->whole_pieces * PIECE_BYTES + have;
	}
	return file->file->size;
}

static bool restart_file(struct remote_fetch *fetch, struct file_fetch *file)
{
	uint64_t lost = 0;

	RANGES_EACH (range, fetch)
		range->is_stale |= range->file == file;
	for (size_t i = 0; i < file->piece_count; i++)
		lost += *count_of(fetch, file, i);
	fetch->progress->done -= lost;
	file->whole_pieces = 0;
	free(file->location);
	file->location = NULL;
	if (fetch->verifier.file == file->file)
		verifier_finish(&fetch->verifier);
	return lost == 0 || pieces_clear(&fetch->pieces, file->first_piece, file->piece_count) ||
	       fail_to_write(fetch, file);
}

static bool check_reply(const struct range_fetch *range, struct error *error)
{
	const struct remote_reply *reply = &range->request.reply;
	const Kvy__RemoteFile *file = range->file->file;
	/* S3's listing pins an object by its ETag, be that a hash or not. */
	bool has_version = file->hash == KVY__REMOTE_FILE__HASH__NONE ||
	                   file->hash == KVY__REMOTE_FILE__HASH__MD5;

	if (reply->size != UNKNOWN_SIZE && reply->size != file->size)
		return fail(error,
		            "it has %" PRIu64 " bytes at its source, and was listed with %" PRIu64
		            "; if it has changed, run `kvyard model add` again",
		            reply->size, file->size);
	if (has_version && *file->version && *reply_version(reply) &&
	    strcmp(file->version, reply_version(reply)) != 0 &&
	    strcmp(file->version, reply->modified) != 0)
		return fail(error, "it has changed at its source; run `kvyard model add` again");
	return reply->status == 200 || reply->first == range->offset ||
	       fail(error, "the source sent another range than the one that was asked for");
}

static bool accept_reply(struct range_fetch *range)
{
	struct remote_fetch *fetch = range->fetch;
	struct file_fetch *file = range->file;

	if (!check_reply(range, fetch->error))
		return give_up(fetch, file);
	range->is_accepted = true;
	if (range->request.reply.status == 206) {
		if (!file->location)
			file->location = xstrdup(range->request.url);
		return true;
	}
	/* The source has ignored the range, and sends the whole file. */
	bool restarted = restart_file(fetch, file);
	range->is_stale = false;
	range->offset = 0;
	range->end = file->file->size;
	return restarted;
}

static bool store(struct range_fetch *range, const char *data, size_t size)
{
	struct remote_fetch *fetch = range->fetch;
	struct file_fetch *file = range->file;

	if (size > range->end - range->offset) {
		error_format(fetch->error,
		             "the source sent more bytes than it listed or was asked for");
		return give_up(fetch, file);
	}
	if (!disk_write(range->fd, data, size, range->offset))
		return fail_to_write(fetch, file);
	file->is_dirty = true;
	fetch->progress->done += size;
	fetch->progress->moved += size;
	fetch->progress->trouble = NULL;
	for (uint64_t end = range->offset + size; range->offset < end;) {
		size_t piece = range->offset / PIECE_BYTES;
		uint32_t *count = count_of(fetch, file, piece), before = *count;

		range->offset = MIN(end, (piece + 1) * PIECE_BYTES);
		*count = (uint32_t)(range->offset - piece * PIECE_BYTES);
		bool is_whole = *count == piece_size(file, piece);
		if ((is_whole || *count / NOTE_BYTES != before / NOTE_BYTES) &&
		    !pieces_note(&fetch->pieces, file->first_piece + piece))
			return fail_to_write(fetch, file);
		/* So that the next sync has little left to wait for. */
		if (is_whole)
			sync_file_range(range->fd, (off_t)(piece * PIECE_BYTES), *count,
			                SYNC_FILE_RANGE_WRITE);
	}
	return true;
}

/* Returning 0 ends the request, as it should for the body of an error. */
static size_t on_data(char *data, size_t size, size_t count, void *context)
{
	struct range_fetch *range = context;
	unsigned status = range->request.reply.status;

	/* libcurl tells where a redirect leads only once its body has been read. */
	if (status / 100 == 3) {
		range->skipped += size * count;
		return range->skipped <= MAX_OTHER_BODY ? size * count : 0;
	}
	if (range->fetch->failed || range->is_stale || (status != 200 && status != 206) ||
	    (!range->is_accepted && !accept_reply(range)))
		return 0;
	return store(range, data, size * count) ? size * count : 0;
}

static void send_request(struct range_fetch *range, const char *url)
{
	CURL *easy = range->request.easy;
	char bytes[48];

	snprintf(bytes, sizeof(bytes), "%" PRIu64 "-%" PRIu64, range->offset, range->end - 1);
	range->skipped = 0;
	request_prepare(&range->request, url, bytes);
	curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_data);
	curl_easy_setopt(easy, CURLOPT_WRITEDATA, range);
	curl_multi_add_handle(range->fetch->multi, easy);
}

static void release_range(struct range_fetch *range)
{
	curl_multi_remove_handle(range->fetch->multi, range->request.easy);
	close(range->fd);
	range->file = NULL;
}

static bool is_busy(struct remote_fetch *fetch, const struct file_fetch *file)
{
	RANGES_EACH (range, fetch)
		if (range->file == file)
			return true;
	return false;
}

static bool is_free(struct remote_fetch *fetch, const struct file_fetch *file, size_t piece)
{
	if (*count_of(fetch, file, piece) == piece_size(file, piece))
		return false;
	RANGES_EACH (range, fetch)
		if (range->file == file && range->offset / PIECE_BYTES <= piece &&
		    piece * PIECE_BYTES < range->end)
			return false;
	return true;
}

/* Spans shrink towards the end, so that all connections finish together. */
static bool claim_span(struct range_fetch *range, struct file_fetch *file)
{
	struct remote_fetch *fetch = range->fetch;
	uint64_t share = (fetch->bytes - fetch->progress->done) / PIECE_BYTES / MAX_CONNECTIONS / 4;

	if (count_whole(fetch, file) == file->file->size ||
	    (!file->location && is_busy(fetch, file)))
		return false;
	size_t first = file->whole_pieces;
	while (first < file->piece_count && !is_free(fetch, file, first))
		first++;
	if (first == file->piece_count)
		return false;
	size_t end = first + 1;
	while (end < MIN(file->piece_count, first + MIN(share, MAX_SPAN)) &&
	       *count_of(fetch, file, end) == 0 && is_free(fetch, file, end))
		end++;
	range->offset = first * PIECE_BYTES + *count_of(fetch, file, first);
	range->end = MIN(end * PIECE_BYTES, file->file->size);
	return true;
}

/* False if no piece is free. */
static bool start_range(struct range_fetch *range)
{
	struct remote_fetch *fetch = range->fetch;
	size_t index = fetch->verified;

	while (index < fetch->remote->n_files && !claim_span(range, &fetch->files[index]))
		index++;
	if (index == fetch->remote->n_files)
		return false;
	struct file_fetch *file = &fetch->files[index];
	range->fd = disk_open(file->path, O_WRONLY);
	if (range->fd < 0)
		return fail_to_write(fetch, file);
	char *url = site_file_url(&fetch->site, fetch->remote, file->file);
	range->file = file;
	range->round = fetch->round;
	range->is_direct = file->location && strcmp(file->location, url) != 0;
	range->is_accepted = range->is_stale = false;
	range->request.redirects = 0;
	send_request(range, file->location ? file->location : url);
	free(url);
	return true;
}

static void start_ranges(struct remote_fetch *fetch)
{
	size_t running = 0;

	RANGES_EACH (range, fetch) {
		if (range->file && range->is_stale)
			release_range(range);
		running += range->file != NULL;
	}
	if (clock_now() < fetch->paused_until)
		return;
	RANGES_EACH (range, fetch)
		if (!range->file && (running++ >= fetch->connections || !start_range(range)))
			return;
}

/* Only bytes beyond the most that there ever were count, since a file may start again and again. */
static bool has_progressed(struct remote_fetch *fetch)
{
	if (fetch->progress->done <= fetch->most_done)
		return false;
	fetch->most_done = fetch->progress->done;
	fetch->backoff = (struct remote_backoff){0};
	return true;
}

static void handle_failure(struct range_fetch *range, CURLcode result)
{
	struct remote_fetch *fetch = range->fetch;
	const struct remote_reply *reply = &range->request.reply;
	const char *trouble = request_transient(&range->request, result);
	bool progressed = has_progressed(fetch);
	kvy_duration delay = reply->retry_after;

	/* A signed location expires, and a mirror may go away, so the source is asked again. */
	if (range->is_direct && !range->is_accepted && reply->status != 429) {
		free(range->file->location);
		range->file->location = NULL;
		trouble = trouble ? trouble : "the source's link has expired";
	}
	if (trouble && progressed && range->is_accepted)
		return;
	bool is_news = range->round == fetch->round;
	if (!trouble || (is_news && !backoff_next(&fetch->backoff, reply, MAX_FAILURES, &delay))) {
		request_fail(&range->request, result, fetch->error);
		give_up(fetch, range->file);
		return;
	}
	if (is_news && (reply->status == 429 || reply->status == 503))
		fetch->connections = MAX(fetch->connections / 2, 1);
	fetch->round += is_news;
	fetch->paused_until = MAX(fetch->paused_until, clock_now() + MIN(delay, 15 * MINUTE));
	fetch->progress->trouble = trouble;
}

static void end_range(struct range_fetch *range, CURLcode result)
{
	struct remote_fetch *fetch = range->fetch;

	if (fetch->failed || range->is_stale) {
		release_range(range);
		return;
	}
	if (request_is_redirect(&range->request)) {
		char *url = request_redirect(&range->request, fetch->error);

		curl_multi_remove_handle(fetch->multi, range->request.easy);
		if (url)
			send_request(range, url);
		else
			give_up(fetch, range->file);
		free(url);
		return;
	}
	if (range->request.reply.status == 416) {
		error_format(fetch->error,
		             "it is shorter at its source than it was listed; if it has "
		             "changed, run `kvyard model add` again");
		give_up(fetch, range->file);
	} else if (range->offset < range->end) {
		handle_failure(range, result);
	} else if (range->round == fetch->round && fetch->connections < MAX_CONNECTIONS) {
		fetch->connections++;
	}
	release_range(range);
}

static void run_ranges(struct remote_fetch *fetch)
{
	const CURLMsg *message;
	int count;

	curl_multi_perform(fetch->multi, &count);
	while ((message = curl_multi_info_read(fetch->multi, &count))) {
		const CURLMsg ended = *message;

		RANGES_EACH (range, fetch)
			if (range->request.easy == ended.easy_handle)
				end_range(range, ended.data.result);
	}
}

/* Only the object's own reply shows that its ETag is no MD5. */
static bool is_encrypted(struct remote_fetch *fetch, const Kvy__RemoteFile *file)
{
	struct remote_request request;
	struct error ignored;

	if (file->hash != KVY__REMOTE_FILE__HASH__MD5)
		return false;
	char *url = site_file_url(&fetch->site, fetch->remote, file);
	request_init(&request, &fetch->site);
	bool encrypted = request_probe(&request, url, fetch->progress, &ignored) &&
	                 (request.reply.is_encrypted || request.reply.status == 416);
	request_finish(&request);
	free(url);
	return encrypted;
}

static void judge_file(struct remote_fetch *fetch, struct file_fetch *file)
{
	if (verifier_matches(&fetch->verifier) || is_encrypted(fetch, file->file)) {
		fetch->verified++;
	} else if (restart_file(fetch, file) && file->was_corrupt) {
		error_format(
			fetch->error,
			"it was downloaded twice, and is corrupt: it does not match the source's "
			"hash %s",
			file->file->version);
		give_up(fetch, file);
	} else {
		file->was_corrupt = true;
		fetch->most_done = fetch->progress->done;
	}
}

/* False if there was nothing to do. */
static bool verify_some(struct remote_fetch *fetch)
{
	struct file_fetch *file = &fetch->files[fetch->verified];
	struct file_verifier *verifier = &fetch->verifier;
	uint64_t whole = count_whole(fetch, file), size = file->file->size;

	if (verifier->file != file->file)
		verifier_start(verifier, file->file);
	uint64_t start = verifier->offset, end = MIN(whole, start + VERIFY_BYTES);
	if (start == size && !is_busy(fetch, file)) {
		judge_file(fetch, file);
		return true;
	}
	if (end == start || (end < size && end - start < MIB))
		return false;
	fetch->failed = !verifier_advance(verifier, file->path, end, fetch->error);
	fetch->progress->moved += end - start;
	return true;
}

static bool sync_files(struct remote_fetch *fetch)
{
	bool changed = false;

	for (size_t i = 0; i < fetch->remote->n_files; i++) {
		struct file_fetch *file = &fetch->files[i];

		if (!file->is_dirty)
			continue;
		int fd = disk_open(file->path, O_WRONLY);
		bool synced = (fd >= 0 && fdatasync(fd) == 0) || fail_to_write(fetch, file);
		if (fd >= 0)
			close(fd);
		if (!synced) {
			/* The kernel may have dropped any of its pages. */
			restart_file(fetch, file);
			return false;
		}
		file->is_dirty = false;
		changed = true;
	}
	fetch->synced = clock_now();
	return !changed || pieces_commit(&fetch->pieces) || fail_to_write(fetch, &fetch->files[0]);
}

static void list_files(struct remote_fetch *fetch, const char *directory)
{
	size_t next_piece = 0;
	uint64_t done = 0;

	for (size_t i = 0; i < fetch->remote->n_files; i++) {
		struct file_fetch *file = &fetch->files[i];

		file->file = fetch->remote->files[i];
		file->path = xformat("%s/%s", directory, file->file->name);
		file->first_piece = next_piece;
		file->piece_count = pieces_in(file->file->size);
		next_piece += file->piece_count;
		for (size_t piece = 0; piece < file->piece_count; piece++) {
			uint32_t *count = count_of(fetch, file, piece);

			*count = *count <= piece_size(file, piece) ? *count : 0;
			done += *count;
			/* A killed process has left it unsynced. */
			file->is_dirty |= *count > 0;
		}
	}
	fetch->progress->done = fetch->most_done = done;
}

static bool run(struct remote_fetch *fetch)
{
	while (!fetch->failed && fetch->verified < fetch->remote->n_files) {
		if (*fetch->progress->cancel)
			return fail(fetch->error, "it was cancelled");
		run_ranges(fetch);
		bool worked = !fetch->failed && verify_some(fetch);
		if (!fetch->failed)
			start_ranges(fetch);
		if (clock_now() - fetch->synced > SYNC_PERIOD)
			sync_files(fetch);
		if (!worked && !fetch->failed)
			curl_multi_poll(fetch->multi, NULL, 0, IDLE_POLL_MS, NULL);
	}
	return !fetch->failed && sync_files(fetch);
}

bool remote_fetch(const Kvy__Remote *remote, const struct remote_target *target,
                  struct remote_progress *progress, struct error *error)
{
	struct remote_fetch fetch = {.remote = remote,
	                             .progress = progress,
	                             .error = error,
	                             .files = xcalloc(remote->n_files, sizeof(*fetch.files)),
	                             .bytes = remote_bytes(remote),
	                             .synced = clock_now(),
	                             .multi = curl_multi_init(),
	                             .connections = MAX_CONNECTIONS};

	if (!fetch.multi)
		abort();
	RANGES_EACH (range, &fetch) {
		range->fetch = &fetch;
		request_init(&range->request, &fetch.site);
	}
	bool ready = pieces_open(&fetch.pieces, target->pieces_path, remote_count_pieces(remote),
	                         error) &&
	             site_init(&fetch.site, remote, target->query, error);
	if (ready)
		list_files(&fetch, target->directory);
	bool fetched = ready && run(&fetch);

	RANGES_EACH (range, &fetch) {
		if (range->file)
			release_range(range);
		request_finish(&range->request);
	}
	curl_multi_cleanup(fetch.multi);
	for (size_t i = 0; i < remote->n_files; i++) {
		free(fetch.files[i].path);
		free(fetch.files[i].location);
	}
	free(fetch.files);
	verifier_finish(&fetch.verifier);
	pieces_close(&fetch.pieces);
	site_finish(&fetch.site);
	progress->trouble = NULL;
	return fetched;
}
