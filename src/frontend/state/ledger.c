#include "frontend/state/ledger.h"
#include "base/message.h"
#include "base/table.h"

#include "usage.pb-c.h"

#include <utlist.h>

/* The most that each takes besides its names, whatever its numbers grow to. */
#define PAGE_OVERHEAD 12
#define ROW_OVERHEAD 56
#define IDLE_PAGE_LIFE (10 * MINUTE)

struct ledger_row {
	char *id;
	struct usage_counts counts;
	struct ledger_page *page;
	struct ledger_row *next; /* in the page */
	UT_hash_handle hh;
};

struct ledger_page {
	uint64_t number;
	int64_t hour;
	struct ledger_row *rows;
	size_t row_count, bytes;
	uint64_t changes, stored_changes;
	kvy_time changed;
	UT_hash_handle hh;
};

static int64_t wrapping_sum(int64_t a, int64_t b)
{
	return (int64_t)((uint64_t)a + (uint64_t)b);
}

void usage_counts_add(struct usage_counts *sum, const struct usage_counts *counts)
{
	*sum = (struct usage_counts){
		wrapping_sum(sum->requests, counts->requests),
		wrapping_sum(sum->prompt_tokens, counts->prompt_tokens),
		wrapping_sum(sum->cached_tokens, counts->cached_tokens),
		wrapping_sum(sum->completion_tokens, counts->completion_tokens),
	};
}

char *usage_entry_id(const struct usage_entry *entry, size_t *size)
{
	*size = sizeof(entry->hour) + strlen(entry->tenant) + strlen(entry->key) +
	        strlen(entry->model) + 3;
	char *id = xmalloc(*size);
	char *tenant = mempcpy(id, &entry->hour, sizeof(entry->hour));

	stpcpy(stpcpy(stpcpy(tenant, entry->tenant) + 1, entry->key) + 1, entry->model);
	return id;
}

struct usage_entry usage_entry_of(const char *id)
{
	struct usage_entry entry = {.tenant = id + sizeof(entry.hour)};

	memcpy(&entry.hour, id, sizeof(entry.hour));
	entry.key = entry.tenant + strlen(entry.tenant) + 1;
	entry.model = entry.key + strlen(entry.key) + 1;
	return entry;
}

static struct ledger_page *page_with_room(struct ledger *ledger, int64_t hour, size_t bytes)
{
	size_t place = (size_t)(hour / SECONDS_AN_HOUR) % COUNT_OF(ledger->open_pages);
	uint64_t *open = &ledger->open_pages[place];
	struct ledger_page *page;

	HASH_FIND(hh, ledger->pages, open, sizeof(*open), page);
	if (page && page->hour == hour && page->bytes + bytes <= LEDGER_PAGE_BYTES)
		return page;
	*open = ++ledger->last_number;
	page = xmalloc(sizeof(*page));
	*page = (struct ledger_page){*open, hour, .bytes = PAGE_OVERHEAD};
	HASH_ADD(hh, ledger->pages, number, sizeof(page->number), page);
	return page;
}

static struct ledger_row *add_row(struct ledger *ledger, int64_t hour, char *id, size_t size)
{
	struct ledger_page *page = page_with_room(ledger, hour, size + ROW_OVERHEAD);
	struct ledger_row *row = xmalloc(sizeof(*row));

	*row = (struct ledger_row){id, .page = page};
	HASH_ADD_KEYPTR(hh, ledger->rows, id, size, row);
	LL_PREPEND(page->rows, row);
	page->row_count++;
	page->bytes += size + ROW_OVERHEAD;
	return row;
}

bool ledger_add(struct ledger *ledger, const struct usage_entry *entry, kvy_time now)
{
	struct ledger_row *row;
	size_t size;
	char *id = usage_entry_id(entry, &size);

	HASH_FIND(hh, ledger->rows, id, size, row);
	if (!row && HASH_COUNT(ledger->rows) < LEDGER_MAX_ROWS)
		row = add_row(ledger, entry->hour, id, size);
	else
		free(id);
	if (!row)
		return false;
	usage_counts_add(&row->counts, &entry->counts);
	row->page->changes++;
	row->page->changed = now;
	return true;
}

static Kvy__UsageRow message_of(const struct ledger_row *row)
{
	const struct usage_entry entry = usage_entry_of(row->id);
	Kvy__UsageRow message = KVY__USAGE_ROW__INIT;

	message.tenant = (char *)entry.tenant;
	message.key = (char *)entry.key;
	message.model = (char *)entry.model;
	message.requests = row->counts.requests;
	message.prompt_tokens = row->counts.prompt_tokens;
	message.cached_tokens = row->counts.cached_tokens;
	message.completion_tokens = row->counts.completion_tokens;
	return message;
}

static struct ledger_copy copy_page(const struct ledger_page *page)
{
	Kvy__UsagePage message = KVY__USAGE_PAGE__INIT;
	Kvy__UsageRow *rows = xcalloc(page->row_count, sizeof(*rows));

	message.hour = page->hour;
	message.rows = xcalloc(page->row_count, sizeof(*message.rows));
	for (const struct ledger_row *row = page->rows; row; row = row->next, message.n_rows++) {
		rows[message.n_rows] = message_of(row);
		message.rows[message.n_rows] = &rows[message.n_rows];
	}
	size_t size = 1 + kvy__usage_page__get_packed_size(&message);
	uint8_t *data = xmalloc(size);

	data[0] = LEDGER_FORMAT;
	kvy__usage_page__pack(&message, data + 1);
	free(message.rows);
	free(rows);
	return (struct ledger_copy){page->number, page->changes, data, size};
}

static struct ledger_copies copy_pages(const struct ledger *ledger, bool stored_too)
{
	struct ledger_copies copies = {
		.items = xcalloc(HASH_COUNT(ledger->pages) + 1, sizeof(*copies.items))};

	for (const struct ledger_page *page = ledger->pages; page; page = page->hh.next)
		if (stored_too || page->stored_changes != page->changes)
			copies.items[copies.count++] = copy_page(page);
	return copies;
}

struct ledger_copies ledger_copy_unstored(const struct ledger *ledger)
{
	return copy_pages(ledger, false);
}

struct ledger_copies ledger_copy_all(const struct ledger *ledger)
{
	return copy_pages(ledger, true);
}

void ledger_copies_finish(struct ledger_copies *copies)
{
	for (size_t i = 0; i < copies->count; i++)
		free(copies->items[i].data);
	free(copies->items);
	*copies = (struct ledger_copies){0};
}

void ledger_note_stored(struct ledger *ledger, const struct ledger_copy *copy)
{
	struct ledger_page *page;

	HASH_FIND(hh, ledger->pages, &copy->number, sizeof(copy->number), page);
	if (page)
		page->stored_changes = copy->changes;
}

static void free_page(struct ledger *ledger, struct ledger_page *page)
{
	for (struct ledger_row *row = page->rows, *next; row && ledger->rows; row = next) {
		next = row->next;
		HASH_DEL(ledger->rows, row);
		free(row->id);
		free(row);
	}
	free(page);
}

void ledger_trim(struct ledger *ledger, int64_t hour, kvy_time now)
{
	struct ledger_page *page, *next;

	TABLE_DRAIN (ledger->pages, page, next) {
		if (page->hour != hour && page->stored_changes == page->changes &&
		    now - page->changed >= IDLE_PAGE_LIFE)
			free_page(ledger, page);
		else
			HASH_ADD(hh, ledger->pages, number, sizeof(page->number), page);
	}
}

void ledger_finish(struct ledger *ledger)
{
	struct ledger_page *page, *next;

	TABLE_DRAIN (ledger->pages, page, next)
		free_page(ledger, page);
}

bool ledger_read_page(const uint8_t *data, size_t size,
                      void (*visit)(void *context, const struct usage_entry *entry), void *context)
{
	Kvy__UsagePage *page =
		size > 0 && data[0] == LEDGER_FORMAT
			? message_unpack(&kvy__usage_page__descriptor, data + 1, size - 1)
			: NULL;

	if (!page)
		return false;
	for (size_t i = 0; i < page->n_rows; i++) {
		const Kvy__UsageRow *row = page->rows[i];

		visit(context, &(struct usage_entry){page->hour,
		                                     row->tenant,
		                                     row->key,
		                                     row->model,
		                                     {row->requests, row->prompt_tokens,
		                                      row->cached_tokens, row->completion_tokens}});
	}
	message_free(page);
	return true;
}
