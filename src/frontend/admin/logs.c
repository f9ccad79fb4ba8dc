/* `model logs`: asks each worker for the engine's new lines, once or again and again. */
#include "base/message.h"
#include "frontend/admin/admin.h"
#include "frontend/admin/model_report.h"
#include "frontend/policy/dispatch.h"

#define FOLLOW_PERIOD (200 * MILLISECOND)

struct log_reader {
	struct operation *operation;
	const struct node *node;
	struct stream *stream;
	uint64_t after;
	kvy_time asked;
	UT_hash_handle hh;
};

struct log_request {
	struct dispatch dispatch;
	struct log_reader *readers;
};

static void on_lines(void *context, void *data, size_t size)
{
	struct log_reader *reader = context;
	Kvy__LogLines *reply = message_unpack(&kvy__log_lines__descriptor, data, size);

	if (reply && reply->n_lines > 0) {
		operation_send(reader->operation,
		               json_pack("{s:s,s:o}", "node", reader->node->name, "lines",
		                         words_json(reply->lines, reply->n_lines)));
		reader->after = reply->after;
	}
	message_free(reply);
	free(data);
}

static void on_ended(void *context, UNUSED enum stream_result result, UNUSED const char *error)
{
	struct log_reader *reader = context;

	reader->stream = NULL;
	control_changed(reader->operation->control);
}

static struct log_reader *reader_of(struct operation *operation, const struct node *node)
{
	struct log_request *reading = operation->state;
	struct log_reader *reader;

	HASH_FIND_PTR(reading->readers, &node, reader);
	if (!reader) {
		reader = xcalloc(1, sizeof(*reader));
		reader->operation = operation;
		reader->node = node;
		HASH_ADD_PTR(reading->readers, node, reader);
	}
	return reader;
}

static void ask(struct log_reader *reader)
{
	static const struct stream_handlers handlers = {.message = on_lines, .ended = on_ended};
	Kvy__LogQuery query = KVY__LOG_QUERY__INIT;

	query.model = reader->operation->name;
	query.after = reader->after;
	reader->asked = clock_now();
	reader->stream = control_call(reader->operation->control, reader->node,
	                              KVY__METHOD__METHOD_LOGS, &handlers, reader);
	stream_send_message(reader->stream, &query);
}

static void poll_workers(struct operation *operation)
{
	const char *pinned = ((struct log_request *)operation->state)->dispatch.pinned;
	bool follow = json_is_true(json_object_get(operation->input, "follow"));
	bool has_room = http_stream_backlog(operation->request) < HTTP_BACKLOG_HIGH;
	bool waiting = false;

	NODES_EACH (node, operation->cluster) {
		if (!node->online || (*pinned && strcmp(pinned, node->name) != 0))
			continue;
		struct log_reader *reader = reader_of(operation, node);
		bool due = follow && has_room && node_has_model(node, operation->name) &&
		           clock_now() - reader->asked >= FOLLOW_PERIOD;
		if (!reader->stream && (!reader->asked || due))
			ask(reader);
		waiting |= reader->stream != NULL;
	}
	if (follow || waiting)
		operation_report(operation, json_object());
	else
		operation_succeed(operation);
}

static void release(struct operation *operation)
{
	struct log_request *reading = operation->state;
	struct log_reader *reader, *next;

	TABLE_DRAIN (reading->readers, reader, next) {
		stream_end(reader->stream, "the client has gone");
		free(reader);
	}
}

void admin_read_logs(struct operation *operation)
{
	struct log_request *reading = operation->state = xcalloc(1, sizeof(*reading));

	operation->release = release;
	if (admin_find_model(operation, &reading->dispatch))
		operation_poll(operation, poll_workers);
}
