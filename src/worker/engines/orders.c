#include "worker/engines/orders.h"
#include "base/digest.h"
#include "base/message.h"

#include <strings.h>

bool order_is_valid(const Kvy__Order *order)
{
	const Kvy__Model *model = order->load;

	return !model || (model->spec && model->policy && order->budget &&
	                  model->spec_digest.len == DIGEST_SIZE);
}

bool order_displaces(const Kvy__Order *order, const Kvy__Replica *replica)
{
	bool failed = replica->phase == KVY__REPLICA__PHASE__FAILED;

	if (strcasecmp(order->model, replica->model) != 0)
		return false;
	if (!order->load || (failed && order->revision > replica->order_revision))
		return true;
	return !bytes_equal(replica->spec_digest, order->load->spec_digest) &&
	       !bytes_equal(replica->spec_digest, order->load->previous_digest);
}

bool order_adopts(const Kvy__Order *order, const Kvy__Replica *replica)
{
	return order->load && replica->phase != KVY__REPLICA__PHASE__STOPPING &&
	       bytes_equal(replica->spec_digest, order->load->spec_digest) &&
	       !order_displaces(order, replica);
}

bool order_find_room(const Kvy__Order *order, const Kvy__Resources *resources,
                     const Kvy__FreeMemory *measured, const struct replica_list *replicas,
                     struct replica_room *room, struct error *error)
{
	const Kvy__ModelSpec *spec = order->load->spec;
	struct room now = {resources, .measured = measured};
	struct room soon = now;
	size_t holding = 0, staying = 0;

	for (size_t i = 0; i < replicas->count; i++) {
		const Kvy__Replica *replica = replicas->items[i];

		if (replica->phase != KVY__REPLICA__PHASE__FAILED) {
			room_take(&now, replica);
			holding++;
		}
		if (replica_is_live(replica) && !order_displaces(order, replica)) {
			room_take(&soon, replica);
			staying++;
		} else if (replica->phase != KVY__REPLICA__PHASE__FAILED) {
			room_give_back(&soon, replica);
		}
	}
	if (staying >= MAX_REPLICAS)
		return fail(error, "has its limit of %d models; unload one", MAX_REPLICAS);
	if (holding >= MAX_KEPT_REPLICAS)
		return fail(error, "has %zu engines that have yet to stop", holding - staying);
	if (!resources_suit(resources, order->load, error))
		return false;
	room->needs_freed_room =
		!room_fits(&now, spec, &room->devices, error) ||
		(holding > staying && !room_has_free_memory(&now, spec, room->devices));
	room->shared_devices = room_shared_devices(&soon, spec);
	if (room->needs_freed_room && !room_fits(&soon, spec, &room->devices, error))
		return false;
	room->allowance = room_allowance(room->needs_freed_room ? &soon : &now, spec,
	                                 room->devices | room->shared_devices);
	return true;
}

static void leave_out(struct replica_list *replicas, Kvy__Replica__Phase phase)
{
	size_t count = replicas->count;
	size_t kept = 0;

	for (size_t i = 0; i < count; i++) {
		if (replicas->count > MAX_REPLICAS && replicas->items[i]->phase == phase)
			replicas->count--;
		else
			replicas->items[kept++] = replicas->items[i];
	}
}

void replica_list_trim(struct replica_list *replicas)
{
	leave_out(replicas, KVY__REPLICA__PHASE__FAILED);
	leave_out(replicas, KVY__REPLICA__PHASE__STOPPING);
}
