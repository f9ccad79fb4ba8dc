#include "frontend/state/directory.h"

#include <criterion/criterion.h>
#include <stdlib.h>

#define NOBODY 999

static struct directory *directory;
static struct directory_holder holders[DIRECTORY_MAX_HOLDERS];
static const uint64_t chain[] = {11, 22, 33, 44, 55};

static void create(void)
{
	directory = directory_new();
}

static void destroy(void)
{
	directory_free(directory);
}

TestSuite(directory, .init = create, .fini = destroy);

static void hold(uint16_t node, uint32_t layout, size_t count)
{
	for (size_t i = 0; i < count; i++)
		directory_note(directory, &(struct directory_entry){chain[i], layout, node, 2});
}

static size_t locate(const uint64_t *hints, size_t length, uint32_t layout, uint16_t left_out)
{
	uint16_t nodes[6];
	size_t count = 0;

	for (uint16_t node = 0; node < 6; node++)
		if (node != left_out)
			nodes[count++] = node;
	return directory_locate(directory, &(struct directory_chain){hints, length, layout}, nodes,
	                        count, holders);
}

Test(directory, lists_the_longest_holders_first_and_only_those_asked_about)
{
	hold(1, 7, 2);
	hold(2, 7, 5);
	hold(3, 7, 1);
	hold(4, 7, 4);
	hold(5, 7, 3);
	cr_assert_eq(locate(chain, 5, 7, 2), 3);
	cr_assert(holders[0].node == 4 && holders[0].count == 4);
	cr_assert(holders[1].node == 5 && holders[2].node == 1);
}

Test(directory, stops_a_run_at_a_missing_block)
{
	hold(1, 7, 5);
	directory_note(directory, &(struct directory_entry){chain[2], 7, 1, 0});
	cr_assert_eq(locate(chain, 5, 7, NOBODY), 1);
	cr_assert_eq(holders[0].count, 2);
}

Test(directory, lists_a_holder_of_another_layout_last)
{
	hold(1, 8, 5);
	hold(2, 7, 1);
	hold(2, 8, 5);
	cr_assert_eq(locate(chain, 5, 7, NOBODY), 2);
	cr_assert(holders[0].node == 2 && holders[0].count == 1);
	cr_assert(holders[1].node == 1 && holders[1].count == 0);
}

enum {
	HINTS = 3000,
	NODES = 3
};

/* Crowds the end of the table, so that runs are long and wrap round. */
static uint64_t crowded_hint(size_t index)
{
	return (uint64_t)index << 32 | (UINT32_MAX - index % 700);
}

Test(directory, agrees_with_a_plain_table_through_growth_and_removal)
{
	static bool held[HINTS][NODES];
	unsigned short seed[3] = {1, 2, 3};

	for (int round = 0; round < 6; round++) {
		size_t total = 0;

		for (int step = 0; step < 4000; step++) {
			size_t index = (size_t)nrand48(seed) % HINTS;
			uint16_t node = (uint16_t)(nrand48(seed) % NODES);

			held[index][node] = nrand48(seed) % 6 >= round;
			directory_note(directory,
			               &(struct directory_entry){crowded_hint(index), 0, node,
			                                         held[index][node]});
		}
		directory_forget_node(directory, (uint16_t)(round % NODES));
		for (size_t index = 0; index < HINTS; index++) {
			uint64_t hint = crowded_hint(index);
			size_t found = locate(&hint, 1, 0, NOBODY);

			held[index][round % NODES] = false;
			cr_assert_eq(found,
			             (size_t)(held[index][0] + held[index][1] + held[index][2]));
			for (size_t i = 0; i < found; i++)
				cr_assert(held[index][holders[i].node]);
			total += found;
		}
		cr_assert_eq(directory_size(directory), total);
	}
}
