#include "worker/ties.h"
#include "base/mark.h"
#include "base/table.h"

#include <sys/param.h>
#include <utlist.h>

/* A mark's place among the blocks is a guess, and a later prompt may leave this one just before. */
#define RESUME_MARKS 3

struct tie {
	uint64_t mark;
	uint64_t serial; /* rises in the table's order */
	struct anchor *anchor;
	struct tie *next;
	UT_hash_handle hh;
};

/* A block with marks. A loose one has yet to be stored or is only remembered, and ages out. */
struct anchor {
	struct store_event block;
	size_t index; /* in its chain */
	struct tie *ties;
	struct anchor *prev, *next; /* among the loose, oldest first */
	UT_hash_handle hh;
};

struct ties {
	void (*announce)(void *context, const struct store_event *note);
	void *context;
	struct tie *table;
	struct anchor *anchors, *loose;
	size_t loose_count;
	uint64_t serial;
};

struct ties *ties_create(void (*announce)(void *context, const struct store_event *note),
                         void *context)
{
	struct ties *ties = xmalloc(sizeof(*ties));

	*ties = (struct ties){.announce = announce, .context = context};
	return ties;
}

void ties_clear(struct ties *ties)
{
	struct tie *tie, *next_tie;
	struct anchor *anchor, *next_anchor;

	TABLE_DRAIN (ties->table, tie, next_tie)
		free(tie);
	TABLE_DRAIN (ties->anchors, anchor, next_anchor)
		free(anchor);
	ties->loose = NULL;
	ties->loose_count = 0;
}

void ties_destroy(struct ties *ties)
{
	if (ties)
		ties_clear(ties);
	free(ties);
}

size_t ties_count(const struct ties *ties)
{
	return HASH_COUNT(ties->table);
}

static struct tie *find_tie(const struct ties *ties, uint64_t mark)
{
	struct tie *tie;

	HASH_FIND(hh, ties->table, &mark, sizeof(mark), tie);
	return tie;
}

static struct anchor *find_anchor(const struct ties *ties, uint64_t hint)
{
	struct anchor *anchor;

	HASH_FIND(hh, ties->anchors, &hint, sizeof(hint), anchor);
	return anchor;
}

static void announce(const struct ties *ties, const struct tie *tie, enum store_tier tier)
{
	ties->announce(ties->context, &(struct store_event){.hint = tie->mark, .tier = tier});
}

static void fasten(struct ties *ties, struct anchor *anchor)
{
	if (!anchor->prev)
		return;
	DL_DELETE(ties->loose, anchor);
	anchor->prev = NULL;
	ties->loose_count--;
}

static void loosen(struct ties *ties, struct anchor *anchor)
{
	fasten(ties, anchor);
	DL_APPEND(ties->loose, anchor);
	ties->loose_count++;
}

static void drop(struct ties *ties, struct anchor *anchor)
{
	for (struct tie *tie; ties->table && (tie = anchor->ties);) {
		anchor->ties = tie->next;
		if (anchor->block.tier)
			announce(ties, tie, TIER_NONE);
		HASH_DEL(ties->table, tie);
		free(tie);
	}
	fasten(ties, anchor);
	HASH_DEL(ties->anchors, anchor);
	free(anchor);
}

static void trim(struct ties *ties)
{
	while (ties->anchors && ties->loose && ties->loose_count > TIES_MAX_LOOSE)
		drop(ties, ties->loose);
}

static struct anchor *anchor_at(struct ties *ties, const struct store_event *block, size_t index)
{
	struct anchor *anchor = find_anchor(ties, block->hint);

	if (anchor)
		return anchor;
	anchor = xmalloc(sizeof(*anchor));
	*anchor = (struct anchor){.block = *block, .index = index};
	HASH_ADD(hh, ties->anchors, block.hint, sizeof(block->hint), anchor);
	if (!block->tier)
		loosen(ties, anchor);
	return anchor;
}

static void attach(struct ties *ties, uint64_t mark, struct anchor *anchor)
{
	struct tie *tie = find_tie(ties, mark);
	enum store_tier announced = tie ? tie->anchor->block.tier : TIER_NONE;

	if (tie) {
		LL_DELETE(tie->anchor->ties, tie);
	} else {
		tie = xmalloc(sizeof(*tie));
		*tie = (struct tie){.mark = mark, .serial = ++ties->serial};
		HASH_ADD(hh, ties->table, mark, sizeof(mark), tie);
	}
	tie->anchor = anchor;
	LL_PREPEND(anchor->ties, tie);
	if (anchor->block.tier != announced)
		announce(ties, tie, anchor->block.tier);
}

/*
 * A mark's block is guessed by proportion. If a later prompt shares the mark and not the block,
 * the guess reached past what they share, and the mark falls back to the block of the one before.
 */
void ties_bind(struct ties *ties, const struct prompt_marks *prompt,
               const struct store_event *chain, size_t length)
{
	size_t index = 0;

	for (size_t i = 0; i < prompt->count && ties_count(ties) < TIES_MAX; i++) {
		const struct tie *tie = find_tie(ties, prompt->marks[i]);
		size_t covered = prompt->ends[i] * length / MAX(prompt->size, 1);

		if (!tie)
			index = MIN(MAX(covered, 1), length) - 1;
		else if (tie->anchor->index < length &&
		         chain[tie->anchor->index].hint == tie->anchor->block.hint)
			index = tie->anchor->index;
		attach(ties, prompt->marks[i], anchor_at(ties, &chain[index], index));
	}
	trim(ties);
}

void ties_bind_snapshot(struct ties *ties, const struct prompt_marks *prompt, size_t shared,
                        size_t length, const struct store_event *snapshot)
{
	size_t before = 0;

	if (!snapshot->tier)
		return;
	while (before < prompt->count && prompt->ends[before] * length <= shared * prompt->size)
		before++;
	for (size_t i = before - MIN(before, RESUME_MARKS);
	     i < before && ties_count(ties) < TIES_MAX; i++)
		attach(ties, resume_mark(prompt->marks[i]), anchor_at(ties, snapshot, shared));
}

/* From the end, so that a prefix outlives what follows it. */
void ties_remember(struct ties *ties, const struct prompt_marks *prompt)
{
	for (size_t i = prompt->count; i-- > 0;) {
		const struct store_event block = {.hint = prompt->marks[i], .tier = TIER_RAM};
		struct anchor *anchor = anchor_at(ties, &block, i);

		loosen(ties, anchor);
		attach(ties, block.hint, anchor);
	}
	trim(ties);
}

void ties_follow(struct ties *ties, const struct store_event *note)
{
	struct anchor *anchor = find_anchor(ties, note->hint);
	const struct tie *tie;

	if (!anchor || anchor->block.layout != note->layout)
		return;
	if (!note->tier) {
		drop(ties, anchor);
		return;
	}
	fasten(ties, anchor);
	anchor->block.tier = note->tier;
	LL_FOREACH (anchor->ties, tie)
		announce(ties, tie, note->tier);
}

size_t ties_dump(const struct ties *ties, struct ties_cursor *cursor, struct store_event *notes,
                 size_t capacity)
{
	const struct tie *tie = find_tie(ties, cursor->mark);
	size_t count = 0;

	if (!tie || tie->serial != cursor->serial)
		tie = ties->table;
	for (; tie && count < capacity; tie = tie->hh.next) {
		if (tie->serial <= cursor->serial)
			continue;
		*cursor = (struct ties_cursor){tie->mark, tie->serial};
		if (tie->anchor->block.tier)
			notes[count++] = (struct store_event){.hint = tie->mark,
			                                      .tier = tie->anchor->block.tier};
	}
	return count;
}
