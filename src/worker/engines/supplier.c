#include "worker/engines/supplier.h"
#include "bus/stream.h"

#include "control.pb-c.h"

struct transfer {
	struct fetch *fetch;
	struct stream *stream;
	void *data;
	size_t size;
};

static void on_data(void *context, void *data, size_t size)
{
	struct transfer *transfer = context;

	free(transfer->data);
	transfer->data = data;
	transfer->size = size;
}

static void on_ended(void *context, enum stream_result result, const char *error)
{
	struct transfer transfer = *(struct transfer *)context;

	free(context);
	if (transfer.data)
		fetch_deliver(transfer.fetch, transfer.data, transfer.size);
	else
		fetch_fail(transfer.fetch, error ? error : "the frontend sent nothing",
		           result != STREAM_LOST);
}

static void *start(void *context, struct fetch *fetch, const struct digest *revision,
                   uint64_t chunk)
{
	static const struct stream_handlers handlers = {.message = on_data, .ended = on_ended};
	struct supplier *supplier = context;
	struct transfer *transfer = xcalloc(1, sizeof(*transfer));
	bool manifest = chunk == FETCH_MANIFEST;
	Kvy__Fetch request = KVY__FETCH__INIT;

	request.model = (char *)supplier->model;
	request.revision = (ProtobufCBinaryData){DIGEST_SIZE, (uint8_t *)revision->bytes};
	request.chunk = manifest ? 0 : chunk;
	transfer->fetch = fetch;
	transfer->stream =
		stream_open(supplier->bus, supplier->frontend,
	                    manifest ? KVY__METHOD__METHOD_MANIFEST : KVY__METHOD__METHOD_CHUNK,
	                    &handlers, transfer);
	stream_send_message(transfer->stream, &request);
	return transfer;
}

static void cancel(UNUSED void *context, void *handle)
{
	struct transfer *transfer = handle;

	stream_end(transfer->stream, "cancelled");
	free(transfer->data);
	free(transfer);
}

struct chunk_supplier supplier_interface(struct supplier *supplier)
{
	return (struct chunk_supplier){start, cancel, supplier};
}
