#include "checkpoint/chunk_server.h"
#include "../link/authority.h"
#include "checkpoint/chunk_client.h"
#include "link/member.h"
#include "rig.h"

#include <signal.h>

static struct {
	struct chunk_server *chunk_server;
	struct chunk_client *chunk_client;
	struct staging_order order; /* whose chunks are lent */
	struct settings settings;
	char *url;
	unsigned looks;
} desk;

struct pull_outcome {
	bool ended, delivered;
};

static enum presence find(UNUSED void *context, const struct chunk_ticket *ticket,
                          struct extent *extent)
{
	desk.looks++;
	return checkpoint_cache_find(rig.cache, &ticket->revision, ticket->chunk, extent);
}

static void open_desk(void)
{
	struct endpoint endpoint;
	struct error error;

	signal(SIGPIPE, SIG_IGN);
	rig_start();
	write_noise("m", 2 * CHUNK_BYTES, 1);
	desk.order.source = must_open(PATHS("m"));
	desk.chunk_server = chunk_server_create(rig.loop, &(struct chunk_finder){.find = find});
	desk.chunk_client = chunk_client_create(rig.loop, &desk.settings);
	desk.url = member_listen(&endpoint, &desk.settings, "127.0.0.1:0", NULL, &error);
	chunk_server_listen(desk.chunk_server, endpoint.fd, endpoint.tls);
}

static void close_desk(void)
{
	chunk_client_destroy(desk.chunk_client);
	chunk_server_destroy(desk.chunk_server);
	order_release(&desk.order);
	free(desk.url);
	rig_stop();
}

TestSuite(chunk_server, .init = open_desk, .fini = close_desk);

static struct chunk_ticket ticket_for(uint64_t chunk)
{
	struct chunk_ticket ticket = {*source_revision(desk.order.source), .chunk = chunk};

	ticket_sign(&ticket, chunk_server_key(desk.chunk_server));
	return ticket;
}

static void on_pulled(void *context, void *data)
{
	*(struct pull_outcome *)context = (struct pull_outcome){true, data != NULL};
	free(data);
}

/* Whatever the ticket says, the second chunk is what is expected. */
static struct chunk_pull *ask(struct chunk_ticket ticket, struct pull_outcome *outcome)
{
	struct error error;
	size_t size;
	void *data = source_read_chunk(desk.order.source, 1, &size, &error);
	struct digest digest = chunk_digest(data, size);

	free(data);
	return chunk_pull_start(desk.chunk_client, desk.url, &ticket,
	                        &(struct chunk){.size = size, .digest = &digest}, on_pulled,
	                        outcome);
}

static bool delivers(struct chunk_ticket ticket)
{
	struct pull_outcome outcome = {0};

	ask(ticket, &outcome);
	RUN_UNTIL(outcome.ended);
	return outcome.delivered;
}

static size_t avoided(void)
{
	char *urls[CHUNK_CLIENT_MAX_AVOIDED];

	return chunk_client_avoided(desk.chunk_client, urls);
}

Test(chunk_server, honours_only_the_very_ticket_that_was_signed_with_its_key)
{
	struct chunk_ticket altered[] = {ticket_for(0), ticket_for(1), ticket_for(1),
	                                 ticket_for(1)};

	order_start(&desk.order);
	order_finish(&desk.order);
	altered[0].chunk = 1;
	altered[1].revision.bytes[0] ^= 1;
	altered[2].bearer++;
	ticket_sign(&altered[3], &(struct digest){{0}});
	for (size_t i = 0; i < COUNT_OF(altered); i++)
		cr_assert_not(delivers(altered[i]));
	cr_assert_eq(desk.looks, 0);
	cr_assert(delivers(ticket_for(1)));
}

Test(chunk_server, has_nothing_of_a_revision_that_is_not_staged_or_past_its_end)
{
	cr_assert_not(delivers(ticket_for(1)));
	order_start(&desk.order);
	order_finish(&desk.order);
	cr_assert_not(delivers(ticket_for(2)));
	cr_assert_not(delivers(ticket_for(UINT64_MAX)));
	cr_assert_eq(desk.looks, 3);
}

Test(chunk_server, passes_a_chunk_on_once_it_has_arrived)
{
	struct pull_outcome outcome = {0};

	desk.order.stalls = true;
	order_start(&desk.order);
	RUN_UNTIL(desk.order.waiting == 2);
	ask(ticket_for(1), &outcome);
	RUN_UNTIL(desk.looks > 1);
	cr_assert_not(outcome.ended);
	desk.order.stalls = false;
	RUN_UNTIL(outcome.ended);
	cr_assert(outcome.delivered);
}

Test(chunk_server, is_avoided_after_a_wrong_chunk_until_it_delivers)
{
	order_start(&desk.order);
	order_finish(&desk.order);
	cr_assert_not(delivers(ticket_for(0)));
	cr_assert_eq(avoided(), 1);
	cr_assert(delivers(ticket_for(1)));
	cr_assert_eq(avoided(), 0);
}

Test(chunk_server, is_not_blamed_for_a_borrowing_that_was_cancelled)
{
	struct pull_outcome outcome = {0};

	desk.order.stalls = true;
	order_start(&desk.order);
	struct chunk_pull *pull = ask(ticket_for(1), &outcome);
	RUN_UNTIL(desk.looks > 0);
	chunk_pull_cancel(pull);
	desk.order.stalls = false;
	order_finish(&desk.order);
	cr_assert_not(outcome.ended);
	cr_assert_eq(avoided(), 0);
}

static struct test_authority authority;

static void open_desk_with_tls(void)
{
	authority_init(&authority);
	desk.settings.encryption = "always";
	desk.settings.tls = authority_admit(&authority, &authority, "chunk_server", -1, 1);
	open_desk();
}

Test(chunk_server_with_tls, lends_only_to_members, .init = open_desk_with_tls, .fini = close_desk)
{
	struct tls *member = desk.settings.tls;
	struct error error;

	order_start(&desk.order);
	order_finish(&desk.order);
	desk.settings.tls = tls_create(&(struct tls_identity){.authority = authority.pem}, &error);
	cr_assert_not(delivers(ticket_for(1)));
	cr_assert_eq(desk.looks, 0);
	tls_destroy(desk.settings.tls);
	desk.settings.tls = member;
	cr_assert(delivers(ticket_for(1)));
	cr_assert(delivers(ticket_for(1)));
}
