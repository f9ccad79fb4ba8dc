/*
 * Pages come in groups of 64. The bulk of a payload takes whole groups, and only its remainder
 * takes pages from groups that are already broken, so small blocks never chop up large ones. The
 * lowest address goes first, which leaves the rest of the mapping untouched. A page is taken by
 * compare-and-swap; the sets of groups say where to try, and may lag for a moment.
 */
#include "store/arena.h"
#include "base/units.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#define GROUP_PAGES 64
#define NO_GROUP SIZE_MAX
#define FIT_ATTEMPTS 16
#define HUGE_PAGE (2 * MIB)
#define MAX_FAULTED_AHEAD (64 * MIB)
#define SHORT_LEAD (8 * MIB)
#define LULL (30 * MILLISECOND)

struct group_set {
	_Atomic uint64_t *bits;
	size_t words;
	atomic_size_t lowest_word; /* all below it are empty */
};

struct arena {
	void *mapping;
	size_t mapped;
	uint8_t *base;
	size_t size;
	_Atomic uint64_t *taken; /* a word a group, a bit a page */
	struct group_set whole, broken;

	pthread_t faulter;
	pthread_mutex_t lock;
	pthread_cond_t wake;
	atomic_size_t high_water;
	size_t fault_from, fault_to;
	kvy_time grown;
	bool closing;
};

struct run_list {
	struct iovec *items;
	size_t count, capacity;
};

static void set_lower(struct group_set *set, size_t word)
{
	size_t lowest = set->lowest_word;

	while (word < lowest && !atomic_compare_exchange_weak(&set->lowest_word, &lowest, word))
		continue;
}

static void set_include(struct group_set *set, size_t group, bool included)
{
	uint64_t bit = 1ULL << group % 64;
	size_t word = group / 64;

	if (included == !!(set->bits[word] & bit))
		return;
	if (included) {
		set->bits[word] |= bit;
		set_lower(set, word);
	} else {
		set->bits[word] &= ~bit;
	}
}

static size_t set_next(const struct group_set *set, size_t from)
{
	uint64_t mask = UINT64_MAX << from % 64;

	for (size_t word = from / 64; word < set->words; word++, mask = UINT64_MAX) {
		uint64_t bits = set->bits[word] & mask;

		if (bits)
			return word * 64 + __builtin_ctzll(bits);
	}
	return NO_GROUP;
}

static size_t set_first(struct group_set *set)
{
	size_t lowest = set->lowest_word;
	size_t group = set_next(set, lowest * 64);
	size_t word = group == NO_GROUP ? set->words : group / 64;

	if (word == lowest || !atomic_compare_exchange_strong(&set->lowest_word, &lowest, word))
		return group;
	/* One that came in behind the search found the bound still low, and left it. */
	group = set_next(set, lowest * 64);
	set_lower(set, group / 64);
	return group;
}

/* Whoever writes the sets last has read the group's last state. */
static void classify(struct arena *arena, size_t group)
{
	uint64_t taken;

	do {
		taken = arena->taken[group];
		set_include(&arena->whole, group, taken == 0);
		set_include(&arena->broken, group, taken != 0 && taken != UINT64_MAX);
	} while (taken != arena->taken[group]);
}

static uint64_t page_mask(size_t first, size_t count)
{
	return (count == GROUP_PAGES ? UINT64_MAX : (1ULL << count) - 1) << first;
}

/* The kernel clears each fresh page, which would otherwise halve the speed of a first write. */
static void *fault_ahead(void *context)
{
	struct arena *arena = context;

	pthread_mutex_lock(&arena->lock);
	while (!arena->closing) {
		size_t from = arena->fault_from;

		if (from >= arena->fault_to) {
			pthread_cond_wait(&arena->wake, &arena->lock);
			continue;
		}
		/* A burst that fits what is ready should not share its CPU with this. */
		if (from - arena->high_water > SHORT_LEAD && clock_now() - arena->grown < LULL) {
			kvy_time lull = arena->grown + LULL;

			pthread_cond_clockwait(&arena->wake, &arena->lock, CLOCK_MONOTONIC,
			                       &(struct timespec){lull / SECOND, lull % SECOND});
			continue;
		}
		arena->fault_from += HUGE_PAGE;
		pthread_mutex_unlock(&arena->lock);
		madvise(arena->base + from, MIN(HUGE_PAGE, arena->size - from),
		        MADV_POPULATE_WRITE);
		pthread_mutex_lock(&arena->lock);
	}
	pthread_mutex_unlock(&arena->lock);
	return NULL;
}

static void fault_up_to(struct arena *arena, size_t end)
{
	if (arena->fault_to < end)
		arena->fault_to = MIN(arena->size, end);
	pthread_cond_signal(&arena->wake);
}

static void note_use(struct arena *arena, const struct iovec *run)
{
	size_t start = (uint8_t *)run->iov_base - arena->base;
	size_t end = start + run->iov_len;
	size_t next = (end + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;

	/* A short last group is used from the start, and says nothing of the rest. */
	if (next <= arena->high_water || arena->size - start < GROUP_PAGES * STORE_PAGE)
		return;
	pthread_mutex_lock(&arena->lock);
	if (next < arena->high_water)
		next = arena->high_water;
	arena->high_water = next;
	arena->grown = clock_now();
	if (arena->fault_from < next)
		arena->fault_from = next;
	fault_up_to(arena, next + MIN(MAX_FAULTED_AHEAD, 4 * next));
	pthread_mutex_unlock(&arena->lock);
}

void arena_expect(struct arena *arena, uint64_t bytes)
{
	pthread_mutex_lock(&arena->lock);
	fault_up_to(arena, bytes);
	pthread_mutex_unlock(&arena->lock);
}

struct arena *arena_create(uint64_t size, struct error *error)
{
	size_t pages = size / STORE_PAGE;
	size_t mapped = pages * STORE_PAGE + HUGE_PAGE;
	void *mapping = mmap(NULL, mapped, PROT_READ | PROT_WRITE,
	                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (mapping == MAP_FAILED) {
		error_format(error, "cannot map a RAM budget of %s: %s; lower it",
		             format_size(size).text, strerror(errno));
		return NULL;
	}
	madvise(mapping, mapped, MADV_HUGEPAGE);
	madvise(mapping, mapped, MADV_DONTDUMP);
	madvise(mapping, mapped, MADV_DONTFORK);

	struct arena *arena = xcalloc(1, sizeof(*arena));
	size_t groups = (pages + GROUP_PAGES - 1) / GROUP_PAGES;
	size_t words = (groups + 63) / 64;

	arena->mapping = mapping;
	arena->mapped = mapped;
	arena->base = (uint8_t *)mapping + -(uintptr_t)mapping % HUGE_PAGE;
	arena->size = pages * STORE_PAGE;
	arena->taken = xcalloc(groups, sizeof(uint64_t));
	arena->whole = (struct group_set){xcalloc(words, sizeof(uint64_t)), words, 0};
	arena->broken = (struct group_set){xcalloc(words, sizeof(uint64_t)), words, 0};
	for (size_t i = 0; i < groups; i++) {
		arena->taken[i] = ~page_mask(0, MIN(GROUP_PAGES, pages - i * GROUP_PAGES));
		classify(arena, i);
	}
	pthread_mutex_init(&arena->lock, NULL);
	pthread_cond_init(&arena->wake, NULL);
	if (pthread_create(&arena->faulter, NULL, fault_ahead, arena) != 0)
		abort();
	return arena;
}

struct iovec arena_memory(const struct arena *arena)
{
	return (struct iovec){arena->base, arena->size};
}

void arena_destroy(struct arena *arena)
{
	if (!arena)
		return;
	pthread_mutex_lock(&arena->lock);
	arena->closing = true;
	pthread_cond_signal(&arena->wake);
	pthread_mutex_unlock(&arena->lock);
	pthread_join(arena->faulter, NULL);
	pthread_cond_destroy(&arena->wake);
	pthread_mutex_destroy(&arena->lock);
	munmap(arena->mapping, arena->mapped);
	free(arena->whole.bits);
	free(arena->broken.bits);
	free(arena->taken);
	free(arena);
}

static void append_run(struct run_list *runs, struct iovec run)
{
	struct iovec *last = runs->count ? &runs->items[runs->count - 1] : NULL;

	if (last && (uint8_t *)last->iov_base + last->iov_len == run.iov_base) {
		last->iov_len += run.iov_len;
		return;
	}
	if (runs->count == runs->capacity) {
		runs->capacity = 2 * runs->capacity + 16;
		runs->items = xreallocarray(runs->items, runs->capacity, sizeof(run));
	}
	runs->items[runs->count++] = run;
}

/* Returns count, or 0 when another thread has taken one of them. */
static size_t take_pages(struct arena *arena, struct run_list *runs, size_t group, size_t first,
                         size_t count)
{
	size_t offset = (group * GROUP_PAGES + first) * STORE_PAGE;
	uint64_t mask = page_mask(first, count);
	uint64_t taken = arena->taken[group];

	do {
		if (taken & mask)
			return 0;
	} while (!atomic_compare_exchange_weak(&arena->taken[group], &taken, taken | mask));
	classify(arena, group);
	append_run(runs, (struct iovec){arena->base + offset, count * STORE_PAGE});
	return count;
}

/* Takes fewer than a group's pages in one run, if one of the first broken groups has it. */
static bool take_fitting(struct arena *arena, struct run_list *runs, size_t count)
{
	size_t group = set_first(&arena->broken);

	for (int i = 0; i < FIT_ATTEMPTS && group != NO_GROUP; i++) {
		uint64_t starts = ~arena->taken[group];

		for (size_t length = 1; length < count && starts; length++)
			starts &= starts >> 1;
		if (starts && take_pages(arena, runs, group, __builtin_ctzll(starts), count))
			return true;
		group = set_next(&arena->broken, group + 1);
	}
	return false;
}

/* May take nothing, when the sets lag or another thread is faster. */
static size_t take_some(struct arena *arena, struct run_list *runs, size_t wanted)
{
	if (wanted < GROUP_PAGES && take_fitting(arena, runs, wanted))
		return wanted;

	bool bulk = wanted >= GROUP_PAGES;
	size_t group = set_first(bulk ? &arena->whole : &arena->broken);

	if (group == NO_GROUP)
		group = set_first(bulk ? &arena->broken : &arena->whole);
	if (group == NO_GROUP) {
		sched_yield();
		return 0;
	}

	uint64_t taken = arena->taken[group];

	if (taken == UINT64_MAX) {
		classify(arena, group);
		return 0;
	}

	size_t first = __builtin_ctzll(~taken);
	uint64_t above = taken >> first;
	size_t length = above ? (size_t)__builtin_ctzll(above) : GROUP_PAGES - first;

	return take_pages(arena, runs, group, first, MIN(length, wanted));
}

struct iovec *arena_take(struct arena *arena, size_t size, size_t *count)
{
	size_t footprint = arena_footprint(size);
	struct run_list runs = {0};

	for (size_t pages = footprint / STORE_PAGE; pages || !runs.count;)
		pages -= take_some(arena, &runs, pages);
	runs.items[runs.count - 1].iov_len -= footprint - size;
	for (size_t i = 0; size && i < runs.count; i++)
		note_use(arena, &runs.items[i]);
	*count = runs.count;
	return runs.items;
}

void arena_give(struct arena *arena, const struct iovec *runs, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		size_t page = (size_t)((uint8_t *)runs[i].iov_base - arena->base) / STORE_PAGE;
		size_t end = page + arena_footprint(runs[i].iov_len) / STORE_PAGE;

		while (page < end) {
			size_t group = page / GROUP_PAGES;
			size_t first = page % GROUP_PAGES;
			size_t length = MIN(end - page, GROUP_PAGES - first);

			arena->taken[group] &= ~page_mask(first, length);
			classify(arena, group);
			page += length;
		}
	}
}
