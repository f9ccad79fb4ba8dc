/* A client's window in device memory. All that waits for a GPU runs on the plane's pool. */
#include "base/log.h"
#include "loop/pool.h"
#include "worker/blocks/connection.h"

#include <string.h>

bool job_in_window(const struct job *job)
{
	return job->request->flags & REQUEST_IN_WINDOW;
}

bool window_admits(const struct connection *connection, const struct frame *frame)
{
	const struct request *request = frame->body;
	size_t size = 0;

	if (!(request->flags & REQUEST_IN_WINDOW))
		return true;
	for (size_t i = 0; i < frame->count; i++)
		size += window_slot(request->blocks[i].size);
	return connection->window && size <= connection->window->size &&
	       (frame->type == FRAME_GET || frame->type == FRAME_PUT);
}

static enum flow await_gpu(struct connection *connection, loop_task *work, step *next)
{
	struct pool *pool = connection->loop->plane->gpu_threads;

	if (pool_submit(pool, work, NULL, connection))
		return connection_await_store(connection, next);
	connection->store_status = KVY_IO_ERROR;
	return connection_go(connection, next);
}

/* The client answers a failure by giving up its window, so each is logged once. */
static void answer(struct connection *connection, const char *failure)
{
	if (failure)
		log_warn("a GPU client's blocks will go through its socket: %s", failure);
	connection->waiter.done(connection->waiter.context, failure ? KVY_IO_ERROR : KVY_OK);
}

static void map_window(void *context)
{
	struct connection *connection = context;
	struct job *job = &connection->job;
	struct error error;

	gpu_window_destroy(connection->window);
	connection->window = gpu_window_import(job->ordinal, &job->handle, &error);
	if (!connection->window)
		error_prefix(&error, "cannot map its memory");
	answer(connection, connection->window ? NULL : error.message);
}

static enum flow on_mapped(struct connection *connection)
{
	connection->job.status = connection->store_status;
	return job_report_and_end(connection);
}

enum flow window_attach(struct connection *connection, const struct attachment *attachment)
{
	struct job *job = &connection->job;
	struct gpu_id id;

	memcpy(&id, attachment->device, sizeof(id));
	memcpy(&job->handle, attachment->handle, sizeof(job->handle));
	job->status = keyring_check(connection->loop->plane->keyring, &connection->access);
	if (connection->access.kind == ACCESS_PEER ||
	    !transport_is_local(&connection->link.transport))
		job->status = KVY_UNAUTHORIZED;
	job->ordinal =
		store_has_vram(connection->store) ? store_find_gpu(connection->store, &id) : -1;
	if (job->status == KVY_OK && job->ordinal < 0)
		job->status = KVY_NO_SPACE;
	if (job->status != KVY_OK)
		return job_report_and_end(connection);
	return await_gpu(connection, map_window, on_mapped);
}

static void unmap_window(void *window)
{
	gpu_window_destroy(window);
}

void window_detach(struct connection *connection)
{
	struct pool *pool = connection->loop->plane->gpu_threads;

	if (connection->window && !pool_submit(pool, unmap_window, NULL, connection->window))
		gpu_window_destroy(connection->window);
	connection->window = NULL;
}

static struct iovec take_slot(struct connection *connection, size_t index)
{
	struct job *job = &connection->job;
	size_t size = job->request->blocks[index].size;
	struct iovec slot = {connection->window->memory + job->window_offset, size};

	job->window_offset += window_slot(size);
	return slot;
}

static void copy_out(void *context)
{
	struct connection *connection = context;
	struct job *job = &connection->job;
	struct iovec *targets = xreallocarray(NULL, job->done, sizeof(*targets));

	for (size_t i = 0; i < job->done; i++)
		targets[i] = take_slot(connection, i);
	gpu_window_enter(connection->window);
	const char *failure = store_copy_to_gpu(connection->store, connection->window, job->pins,
	                                        targets, job->done);
	free(targets);
	answer(connection, failure);
}

static enum flow on_copied_out(struct connection *connection)
{
	struct job *job = &connection->job;

	if (connection->store_status != KVY_OK) {
		job->status = connection->store_status;
		return job_report_and_end(connection);
	}
	for (size_t i = 0; i < job->done; i++) {
		const struct block_head head = {job->hits[i], store_pin_checksum(job->pins[i])};

		link_queue(&connection->link, FRAME_BLOCK, KVY_OK, &head, sizeof(head));
	}
	return job->status == KVY_OK ? job_end(connection) : job_report_and_end(connection);
}

enum flow window_deliver(struct connection *connection)
{
	return await_gpu(connection, copy_out, on_copied_out);
}

static void copy_in(void *context)
{
	struct connection *connection = context;
	struct job *job = &connection->job;

	gpu_window_enter(connection->window);
	answer(connection, store_copy_from_gpu(connection->store, connection->window, job->write,
	                                       &job->slot, &job->payload.checksum));
}

static enum flow on_copied_in(struct connection *connection)
{
	struct job *job = &connection->job;

	if (connection->store_status != KVY_OK) {
		store_abort(connection->store, job->write);
		job->write = NULL;
		job->status = connection->store_status;
	}
	return connection_go(connection, await_data);
}

enum flow window_receive(struct connection *connection)
{
	struct job *job = &connection->job;

	job->unannounced = 0;
	job->slot = take_slot(connection, job->received);
	return job->write ? await_gpu(connection, copy_in, on_copied_in)
	                  : connection_go(connection, await_data);
}
