/* Linear probing on the hint, which is already a hash, so one block's holders lie side by side. */
#include "frontend/directory.h"
#include "base/memory.h"

#include <string.h>

#define MIN_SLOTS 1024

struct directory {
	struct directory_entry *slots;
	size_t mask;
	size_t size;
};

struct directory *directory_new(void)
{
	struct directory *directory = xmalloc(sizeof(*directory));

	*directory =
		(struct directory){xcalloc(MIN_SLOTS, sizeof(*directory->slots)), MIN_SLOTS - 1, 0};
	return directory;
}

void directory_free(struct directory *directory)
{
	free(directory->slots);
	free(directory);
}

size_t directory_size(const struct directory *directory)
{
	return directory->size;
}

/* The entry's slot, or the empty one where it would go. */
static size_t slot_of(const struct directory *directory, const struct directory_entry *wanted)
{
	for (size_t at = wanted->hint & directory->mask;; at = (at + 1) & directory->mask) {
		const struct directory_entry *entry = &directory->slots[at];

		if (!entry->tier || (entry->hint == wanted->hint && entry->node == wanted->node &&
		                     entry->layout == wanted->layout))
			return at;
	}
}

static void resize(struct directory *directory, size_t slots)
{
	struct directory old = *directory;

	directory->slots = xcalloc(slots, sizeof(*directory->slots));
	directory->mask = slots - 1;
	for (size_t i = 0; i <= old.mask; i++)
		if (old.slots[i].tier)
			directory->slots[slot_of(directory, &old.slots[i])] = old.slots[i];
	free(old.slots);
}

/* Closes the gap with later entries of the run, so that no tombstone is needed. */
static void remove_at(struct directory *directory, size_t gap)
{
	struct directory_entry *slots = directory->slots;
	size_t mask = directory->mask;

	for (size_t at = (gap + 1) & mask; slots[at].tier; at = (at + 1) & mask) {
		if (((at - slots[at].hint) & mask) >= ((at - gap) & mask)) {
			slots[gap] = slots[at];
			gap = at;
		}
	}
	slots[gap].tier = 0;
	directory->size--;
}

static void fit(struct directory *directory)
{
	size_t slots = directory->mask + 1;

	while (slots > MIN_SLOTS && directory->size < slots / 8)
		slots /= 2;
	if (directory->size > slots / 2)
		slots *= 2;
	if (slots != directory->mask + 1)
		resize(directory, slots);
}

void directory_note(struct directory *directory, const struct directory_entry *entry)
{
	size_t at = slot_of(directory, entry);
	bool known = directory->slots[at].tier != 0;

	if (known && !entry->tier) {
		remove_at(directory, at);
	} else if (entry->tier && (known || directory->size < DIRECTORY_MAX_ENTRIES)) {
		directory->slots[at] = *entry;
		directory->size += !known;
	}
	fit(directory);
}

void directory_forget_node(struct directory *directory, uint16_t node)
{
	for (size_t at = 0; at <= directory->mask; at++)
		while (directory->slots[at].tier && directory->slots[at].node == node)
			remove_at(directory, at);
	fit(directory);
}

static size_t leading_run(const struct directory *directory, const uint64_t *chain, size_t length,
                          uint32_t layout, uint16_t node)
{
	size_t count = 0;

	for (; count < length; count++) {
		const struct directory_entry wanted = {
			.hint = chain[count], .layout = layout, .node = node};

		if (!directory->slots[slot_of(directory, &wanted)].tier)
			break;
	}
	return count;
}

static size_t rank(struct directory_holder *holders, size_t found, struct directory_holder holder)
{
	size_t place = found;

	for (size_t i = 0; i < found; i++)
		if (holders[i].node == holder.node)
			return found;
	while (place > 0 && holders[place - 1].count < holder.count)
		place--;
	if (place == DIRECTORY_MAX_HOLDERS)
		return found;
	found += found < DIRECTORY_MAX_HOLDERS;
	memmove(&holders[place + 1], &holders[place], (found - 1 - place) * sizeof(*holders));
	holders[place] = holder;
	return found;
}

size_t directory_locate(const struct directory *directory, const uint64_t *chain, size_t length,
                        uint32_t layout, uint16_t asker,
                        struct directory_holder holders[DIRECTORY_MAX_HOLDERS])
{
	size_t found = 0;

	if (length == 0)
		return 0;
	for (size_t at = chain[0] & directory->mask; directory->slots[at].tier;
	     at = (at + 1) & directory->mask) {
		uint16_t node = directory->slots[at].node;

		if (directory->slots[at].hint == chain[0] && node != asker)
			found = rank(
				holders, found,
				(struct directory_holder){
					node, leading_run(directory, chain, length, layout, node)});
	}
	return found;
}
