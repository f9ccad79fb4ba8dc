/* The sums that one question about usage asks for, made from the ledgers' pages. */
#pragma once

#include "base/error.h"
#include "base/table.h"
#include "frontend/state/ledger.h"

#define USAGE_REPORT_MAX_ROWS 200000

struct usage_question {
	int64_t since, until;       /* Unix time; it takes each hour that overlaps them */
	char *tenant, *key, *model; /* NULL for any; letter case does not count */
	bool by_key, by_hour;
};

struct usage_sum {
	char *id;
	struct usage_entry entry; /* its key is empty, and its hour 0, unless they were asked for */
	UT_hash_handle hh;
};

/* Starts zeroed, but for the question, whose names it owns. */
struct usage_report {
	struct usage_question question;
	struct usage_sum *sums;
	struct counted_page *pages;
	bool overflows;
};

void usage_report_finish(struct usage_report *report);
/* Of several versions of a page, which have one name, the first counts. */
bool usage_report_add_page(struct usage_report *report, const char *name, const uint8_t *data,
                           size_t size, struct error *error);
/* Orders the sums by hour, tenant, model and key, and drops those that come to nothing. */
void usage_report_sort(struct usage_report *report);
