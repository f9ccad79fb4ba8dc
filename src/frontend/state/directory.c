/*
 * A table for each node, with linear probing on the hint, which is already a hash. So a block that
 * every node holds makes no long run, and a node that leaves or grows touches only its own table.
 */
#include "frontend/state/directory.h"
#include "base/memory.h"

#include <string.h>

#define MIN_SLOTS 16

struct node_table {
	struct directory_entry *slots; /* NULL until the node's first entry */
	uint32_t mask;
	uint32_t size;
};

struct directory {
	struct node_table tables[UINT16_MAX + 1];
	size_t tables_used; /* no later one has slots */
	size_t size;
};

struct directory *directory_new(void)
{
	return xcalloc(1, sizeof(struct directory));
}

void directory_free(struct directory *directory)
{
	for (size_t node = 0; node < directory->tables_used; node++)
		free(directory->tables[node].slots);
	free(directory);
}

size_t directory_size(const struct directory *directory)
{
	return directory->size;
}

/* The entry's slot, or the empty one where it would go. */
static struct directory_entry *slot_of(const struct node_table *table, uint64_t hint,
                                       uint32_t layout)
{
	for (size_t at = hint & table->mask;; at = (at + 1) & table->mask) {
		struct directory_entry *entry = &table->slots[at];

		if (!entry->tier || (entry->hint == hint && entry->layout == layout))
			return entry;
	}
}

static void resize(struct node_table *table, uint32_t slots)
{
	const struct node_table old = *table;

	table->slots = xcalloc(slots, sizeof(*table->slots));
	table->mask = slots - 1;
	for (size_t i = 0; old.slots && i <= old.mask; i++)
		if (old.slots[i].tier)
			*slot_of(table, old.slots[i].hint, old.slots[i].layout) = old.slots[i];
	free(old.slots);
}

/* Closes the gap with later entries of the run, so that no tombstone is needed. */
static void remove_at(struct node_table *table, size_t gap)
{
	struct directory_entry *slots = table->slots;
	size_t mask = table->mask;

	for (size_t at = (gap + 1) & mask; slots[at].tier; at = (at + 1) & mask) {
		if (((at - slots[at].hint) & mask) >= ((at - gap) & mask)) {
			slots[gap] = slots[at];
			gap = at;
		}
	}
	slots[gap].tier = 0;
}

/* Between a sixth and a half full: 32 to 96 bytes an entry. */
static void fit(struct node_table *table)
{
	uint32_t slots = table->mask + 1;

	if (table->size > slots / 2)
		resize(table, slots * 2);
	else if (slots > MIN_SLOTS && table->size < slots / 6)
		resize(table, slots / 2);
}

void directory_note(struct directory *directory, const struct directory_entry *entry)
{
	struct node_table *table = &directory->tables[entry->node];

	if (!table->slots) {
		resize(table, MIN_SLOTS);
		if (entry->node >= directory->tables_used)
			directory->tables_used = (size_t)entry->node + 1;
	}
	struct directory_entry *slot = slot_of(table, entry->hint, entry->layout);
	bool known = slot->tier != 0;

	if (known && !entry->tier) {
		remove_at(table, (size_t)(slot - table->slots));
		table->size--;
		directory->size--;
	} else if (entry->tier && (known || directory->size < DIRECTORY_MAX_ENTRIES)) {
		*slot = *entry;
		table->size += !known;
		directory->size += !known;
	}
	fit(table);
}

void directory_forget_node(struct directory *directory, uint16_t node)
{
	struct node_table *table = &directory->tables[node];

	directory->size -= table->size;
	free(table->slots);
	*table = (struct node_table){0};
}

uint8_t directory_tier(const struct directory *directory, uint16_t node,
                       const struct directory_chain *chain, size_t index)
{
	const struct node_table *table = &directory->tables[node];

	return table->slots ? slot_of(table, chain->hints[index], chain->layout)->tier : 0;
}

size_t directory_run(const struct directory *directory, uint16_t node,
                     const struct directory_chain *chain)
{
	size_t count = 0;

	while (count < chain->length && directory_tier(directory, node, chain, count))
		count++;
	return count;
}

static bool holds_in_any_layout(const struct node_table *table, uint64_t hint)
{
	for (size_t at = hint & table->mask; table->slots && table->slots[at].tier;
	     at = (at + 1) & table->mask)
		if (table->slots[at].hint == hint)
			return true;
	return false;
}

static size_t rank(struct directory_holder *holders, size_t found, struct directory_holder holder)
{
	size_t place = found;

	while (place > 0 && holders[place - 1].count < holder.count)
		place--;
	if (place == DIRECTORY_MAX_HOLDERS)
		return found;
	found += found < DIRECTORY_MAX_HOLDERS;
	memmove(&holders[place + 1], &holders[place], (found - 1 - place) * sizeof(*holders));
	holders[place] = holder;
	return found;
}

size_t directory_locate(const struct directory *directory, const struct directory_chain *chain,
                        const uint16_t *nodes, size_t count,
                        struct directory_holder holders[DIRECTORY_MAX_HOLDERS])
{
	size_t found = 0;

	for (size_t i = 0; i < count; i++) {
		bool full = found == DIRECTORY_MAX_HOLDERS;
		size_t to_beat = full ? holders[found - 1].count : 0;

		if (to_beat == chain->length)
			break;
		/* One probe rules out a node that could not make the list. */
		if (holds_in_any_layout(&directory->tables[nodes[i]], chain->hints[to_beat]))
			found = rank(holders, found,
			             (struct directory_holder){
					     nodes[i], directory_run(directory, nodes[i], chain)});
	}
	return found;
}
