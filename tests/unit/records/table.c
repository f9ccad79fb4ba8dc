#include "table.h"
#include "base/message.h"

#include <criterion/criterion.h>
#include <sys/param.h>

struct record *table_put(struct records *records, enum record_kind kind, const char *name,
                         const void *value, kvy_time now)
{
	struct record *record = records_at(records, record_key_of(kind, name, NULL).text);
	uint64_t last = 0;
	struct error error;
	size_t size;
	uint8_t *data = record_encode(value, &size);
	void *copy;

	for (enum record_kind each = 0; each < RECORD_KINDS; each++)
		last = MAX(last, records_revision(records, each));
	cr_assert(record_decode(record, data, size, &copy, &error));
	message_free(records_set(records, record, copy, last + 1, now));
	free(data);
	return record;
}
