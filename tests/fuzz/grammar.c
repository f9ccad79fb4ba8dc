/* What a client may constrain a reply with: a grammar, a pattern, or a JSON schema. */
#include "engine/grammar.h"
#include "engine/pattern.h"
#include "engine/schema.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const char *text = (const char *)data;
	json_t *pattern = json_stringn_nocheck(text, size);
	json_t *json = json_loadb(text, size, JSON_ALLOW_NUL, NULL);
	json_t *schema = json ? escape_json(&(struct escapes){0}, json) : NULL;
	struct grammar_report report;
	struct refusal refusal;
	size_t symbols;

	if (grammar_check((struct span){text, size}, &report, &refusal.error))
		assert(report.symbols >= size && report.symbols <= GRAMMAR_MAX_SYMBOLS);
	if (pattern_check(pattern, &symbols, &refusal.error))
		assert(symbols >= size);
	if (schema && !schema_check(schema, "json_schema", &refusal))
		assert(refusal_status(&refusal) == 400);
	json_decref(schema);
	json_decref(json);
	json_decref(pattern);
	return 0;
}
