#include "bus/server_version.h"
#include "../mentions.h"

static const char *flaw_of(const char *text)
{
	struct server_version version;

	cr_assert(server_version_parse(text, &version), "%s", text);
	return server_version_flaw(version) ? server_version_flaw(version) : "none";
}

Test(server_version, is_compared_by_numbers_and_not_as_text)
{
	assert_mentions(flaw_of("nats-server: v2.8.4"), "too old");
	assert_mentions(flaw_of("nats-server: v2.9.25"), "power cut");
	assert_mentions(flaw_of("\"version\":\"2.10.0\",\"proto\":1"), "none");
	assert_mentions(flaw_of("2.11.9"), "CVE");
	assert_mentions(flaw_of("2.11.15"), "none");
	assert_mentions(flaw_of("v2.12.0-RC.1"), "CVE");
	assert_mentions(flaw_of("2.12.6"), "none");
	assert_mentions(flaw_of("3.0.0"), "none");
}

Test(server_version, needs_three_numbers)
{
	const char *const texts[] = {"",     "nats-server", "2",      "2.",
	                             "2.10", "2.10.",       "2.-1.0", "2.99999999999.0"};

	for (size_t i = 0; i < sizeof(texts) / sizeof(*texts); i++)
		cr_assert(!server_version_parse(texts[i], &(struct server_version){0}), "%s",
		          texts[i]);
}
