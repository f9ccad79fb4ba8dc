/* Greets and admits a connection, and starts and ends its operations. */
#include "worker/blocks/connection.h"
#include "worker/blocks/overflow.h"

#include <string.h>

#define IDLE_TIME (10 * MINUTE)
/* A client gives up by itself at its timeout; this spares one whose clock started later. */
#define CUTOFF_GRACE SECOND

/* Closing with input unread would reset the connection, and could lose the refusal. */
static enum flow linger(struct block_connection *connection)
{
	struct payload anything = {.left = SIZE_MAX};

	return link_receive_payload(&connection->link, &anything);
}

static enum flow dismiss(struct block_connection *connection)
{
	connection->access.kind = ACCESS_NONE;
	connection->cutoff = clock_now() + CUTOFF_GRACE;
	return connection_go(connection, linger);
}

static bool may_have_ring(const struct block_connection *connection)
{
	const struct data_loop *loop = connection->loop;

	return connection->origin == FROM_ENGINE ||
	       (connection->origin == FROM_SOCKET && loop->ring_count < loop->plane->rings_a_loop);
}

enum flow await_hello(struct block_connection *connection)
{
	struct data_loop *loop = connection->loop;
	struct hello hello;
	enum flow flow = link_receive_hello(&connection->link, &hello);

	if (flow != FLOW_DONE)
		return flow;
	if (may_have_ring(connection) && link_offer_ring(&connection->link, &hello))
		loop->ring_count++;
	else
		link_queue_hello(&connection->link, 0);
	return hello_valid(&hello) ? connection_go(connection, await_request) : dismiss(connection);
}

static enum flow answer_owner(struct block_connection *connection, kvy_status status,
                              const char *tenant, const char *domain)
{
	const char *texts[OWNER_TEXTS] = {tenant, domain};
	char *body = link_compose(&connection->link, FRAME_OWNER, status,
	                          texts_size(texts, OWNER_TEXTS));

	if (!body)
		return FLOW_BROKEN;
	texts_encode(texts, OWNER_TEXTS, body);
	link_seal(&connection->link, body);
	if (status != KVY_OK)
		return dismiss(connection);
	connection->link.frame_limit = 0;
	connection->cutoff = clock_now() + IDLE_TIME;
	return FLOW_MORE;
}

static enum flow admit(struct block_connection *connection, const struct frame *frame)
{
	const char *texts[SCOPE_TEXTS];
	struct owner_names names;
	kvy_identity id;

	if (connection->origin == FROM_RELAY)
		return answer_owner(connection, KVY_UNAUTHORIZED, "", "");
	texts_decode(frame->body, frame->size, texts, SCOPE_TEXTS);
	for (size_t i = 0; i < IDENTITY_FIELDS; i++)
		identity_set(&id, i, texts[1 + i]);
	kvy_status status = keyring_admit(connection->loop->plane->keyring, texts[0], &id,
	                                  &connection->access, &names);
	if (status == KVY_OK && connection->origin == FROM_ENGINE &&
	    connection->access.kind != ACCESS_GRANT)
		status = KVY_UNAUTHORIZED;
	if (status != KVY_OK)
		return answer_owner(connection, status, "", "");
	id.tenant = names.tenant;
	id.domain = names.domain;
	block_scope_of(&id, &connection->scope);
	connection->may_write = connection->origin == FROM_ENGINE ||
	                        strncmp(id.abi, ENGINE_ABI_PREFIX, strlen(ENGINE_ABI_PREFIX)) != 0;
	return answer_owner(connection, KVY_OK, names.tenant, names.domain);
}

static enum flow admit_peer(struct block_connection *connection, const struct peer_proof *proof)
{
	kvy_status status = KVY_UNAUTHORIZED;

	if (connection->origin != FROM_ENGINE &&
	    transport_may_be_member(&connection->link.transport))
		status = keyring_admit_peer(connection->loop->plane->keyring, proof,
		                            &connection->access);
	connection->scope = (struct block_scope){.layout = proof->layout};
	connection->may_write = false;
	return answer_owner(connection, status, "", "");
}

static bool permitted(const struct block_connection *connection, enum frame_type type)
{
	if (connection->access.kind == ACCESS_PEER)
		return type == FRAME_LOOKUP || type == FRAME_GET || type == FRAME_SUSPECT;
	return connection->may_write || (type != FRAME_PUT && type != FRAME_RESERVE);
}

static step *first_step(enum frame_type type)
{
	switch (type) {
	case FRAME_LOOKUP:
		return serve_lookup;
	case FRAME_GET:
	case FRAME_PIN:
		return serve_acquire;
	case FRAME_INVALIDATE:
		return serve_invalidate;
	case FRAME_SUSPECT:
		return serve_suspect;
	case FRAME_PUT:
	case FRAME_RESERVE:
		return serve_put;
	default:
		return NULL;
	}
}

static enum flow begin_op(struct block_connection *connection, const struct frame *frame)
{
	const struct link_request *request = frame->body;
	struct block_op *op = &connection->op;
	kvy_duration timeout = request->timeout_ms * MILLISECOND;
	kvy_time now = clock_now();

	op->type = frame->type;
	op->request = memcpy(xmalloc(frame->size), request, frame->size);
	op->count = frame->count;
	op->hits = xreallocarray(NULL, op->count, sizeof(*op->hits));
	op->status = keyring_check(connection->loop->plane->keyring, &connection->access);
	if (op->status == KVY_OK && !permitted(connection, op->type))
		op->status = KVY_UNAUTHORIZED;
	op->owner = connection->access.owner;
	op_tell_lookup(connection);
	/* The answer must arrive in time, and that of a get still has its payloads to send. */
	if (connection->access.kind != ACCESS_PEER)
		op->pull_by = now + timeout - timeout / (op->type == FRAME_GET ? 4 : 8);
	connection->cutoff = now + timeout + CUTOFF_GRACE;
	return connection_go(connection, first_step(op->type));
}

static bool may_stage(const struct transport *transport)
{
	return !transport_is_local(transport) && transport_may_be_member(transport);
}

enum flow await_request(struct block_connection *connection)
{
	struct frame frame;
	enum flow flow = link_receive(&connection->link, &frame);

	if (flow != FLOW_DONE)
		return flow;
	if (frame.type == FRAME_SCOPE)
		return admit(connection, &frame);
	if (frame.type == FRAME_PEER)
		return admit_peer(connection, frame.body);
	if (frame.type == FRAME_STAGING)
		return may_stage(&connection->link.transport) ? connection_divert(connection)
		                                              : FLOW_BROKEN;
	if (connection->access.kind == ACCESS_NONE)
		return FLOW_BROKEN;
	if (frame.type == FRAME_ATTACH)
		return window_attach(connection, frame.body);
	if (!first_step(frame.type) || !window_admits(connection, &frame))
		return FLOW_BROKEN;
	return begin_op(connection, &frame);
}

struct block_name op_name(const struct block_connection *connection, size_t index)
{
	const kvy_prefix *prefix = &connection->op.request->blocks[index].prefix;
	struct block_name name = {.layout = connection->scope.layout};

	if (connection->op.names)
		return connection->op.names[index];
	if (connection->access.kind != ACCESS_PEER)
		return block_name_of(&connection->scope, prefix);
	memcpy(name.key.bytes, prefix->bytes, DIGEST_SIZE);
	return name;
}

bool op_parent(const struct block_connection *connection, size_t index, struct digest *parent)
{
	const struct link_request *request = connection->op.request;

	if (index)
		*parent = op_name(connection, index - 1).key;
	else if (request->flags & REQUEST_HAS_PARENT)
		*parent = block_name_of(&connection->scope, &request->parent).key;
	return index || (request->flags & REQUEST_HAS_PARENT);
}

kvy_status op_check_access(struct block_connection *connection)
{
	kvy_status status = keyring_recheck(connection->loop->plane->keyring, &connection->access);

	if (status == KVY_OK && connection->access.owner.epoch != connection->op.owner.epoch)
		return KVY_STALE_HANDLE;
	return status;
}

void op_report(struct block_connection *connection)
{
	const struct block_op *op = &connection->op;
	bool has_hits = op->type != FRAME_GET && op->type != FRAME_INVALIDATE;

	link_queue(&connection->link, FRAME_RESULT, op->status, op->hits,
	           has_hits ? op->done * sizeof(*op->hits) : 0);
}

enum flow op_end(struct block_connection *connection)
{
	struct block_op *op = &connection->op;

	op_add_to_stats(connection);
	op_tell_grant_use(connection);
	op_abandon_pull(op);
	overflow_destroy(op->overflow);
	if (op->write)
		store_abort(connection->store, op->write);
	window_end_batch(connection);
	if (op->pin)
		store_release(connection->store, op->pin);
	for (size_t i = 0; op->pins && i < op->done; i++)
		store_release(connection->store, op->pins[i]);
	free(op->pins);
	free(op->hits);
	free(op->names);
	free(op->request);
	*op = (struct block_op){0};
	connection->cutoff = clock_now() + IDLE_TIME;
	return connection_go(connection, await_request);
}

enum flow op_report_and_end(struct block_connection *connection)
{
	op_report(connection);
	return op_end(connection);
}
