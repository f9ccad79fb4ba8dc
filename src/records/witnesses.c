#include "records/witnesses.h"
#include "base/memory.h"
#include "base/table.h"

struct witness {
	char *node;
	uint64_t latest;
	kvy_time heard;
	/* Held until the records reach it, or steady writes would keep an honest worker ahead. */
	uint64_t claimed;
	kvy_time claimed_at;
	bool named;
	UT_hash_handle hh;
};

static void claim_latest(struct witness *witness)
{
	witness->claimed = witness->latest;
	witness->claimed_at = witness->heard;
	witness->named = false;
}

void witnesses_hear(struct witnesses *witnesses, const char *node, uint64_t revision, kvy_time now)
{
	struct witness *witness;

	HASH_FIND_STR(witnesses->table, node, witness);
	if (!witness) {
		witness = xcalloc(1, sizeof(*witness));
		witness->node = xstrdup(node);
		HASH_ADD_STR(witnesses->table, node, witness);
	}
	witness->latest = revision;
	witness->heard = now;
	if (revision < witness->claimed)
		claim_latest(witness);
}

static void free_witness(struct witness *witness)
{
	free(witness->node);
	free(witness);
}

static void forget_silent(struct witnesses *witnesses, kvy_time now)
{
	struct witness *witness, *next;

	TABLE_DRAIN (witnesses->table, witness, next) {
		if (now - witness->heard > WITNESS_LIFETIME)
			free_witness(witness);
		else
			HASH_ADD_STR(witnesses->table, node, witness);
	}
}

struct witness_report witnesses_judge(struct witnesses *witnesses, uint64_t high_water,
                                      kvy_time checked)
{
	struct witness *named = NULL;
	size_t ahead = 0, heard = 0;

	if (checked >= witnesses->sweep_due) {
		forget_silent(witnesses, checked);
		witnesses->sweep_due = checked + WITNESS_LIFETIME;
	}
	for (struct witness *witness = witnesses->table; witness; witness = witness->hh.next) {
		if (checked - witness->heard > WITNESS_LIFETIME)
			continue;
		heard++;
		if (witness->claimed <= high_water) {
			claim_latest(witness);
		} else if (checked - witness->claimed_at >= WITNESS_GRACE) {
			ahead++;
			if (!named || (named->named && !witness->named))
				named = witness;
		}
	}
	if (!named)
		return (struct witness_report){0};
	const struct witness_report report = {named->node, named->claimed, !named->named,
	                                      2 * ahead > heard};
	named->named = true;
	return report;
}

void witnesses_finish(struct witnesses *witnesses)
{
	struct witness *witness, *next;

	TABLE_DRAIN (witnesses->table, witness, next)
		free_witness(witness);
}
