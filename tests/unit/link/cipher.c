#include "authority.h"
#include "link/link.h"

#include <criterion/criterion.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#define UPDATES 50

static void encrypt_end(struct link *link, int fd, SSL *session)
{
	link_init(link, fd);
	cr_assert(transport_encrypt(&link->transport, session));
}

static int pauses_before_a_frame(struct link *link)
{
	enum flow flow;
	int pauses = 0;

	while ((flow = link_receive(link, &(struct frame){0})) == FLOW_MORE)
		cr_assert_lt(pauses++, 10 * UPDATES);
	cr_assert_eq(flow, FLOW_DONE);
	return pauses;
}

Test(cipher, gives_the_loop_back_after_each_key_update)
{
	struct test_authority authority;
	struct link worker, client;
	struct frame frame;
	int pair[2];

	authority_init(&authority);
	struct tls *tls = authority_admit(&authority, &authority, "node", -1, 1);
	SSL *session = tls_dial(tls, "127.0.0.1", NULL);
	cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
	encrypt_end(&worker, pair[0], tls_accept(tls));
	encrypt_end(&client, pair[1], session);
	for (int flight = 0; flight < 3; flight++) {
		cr_assert_eq(link_receive(&client, &frame), FLOW_WANT_READ);
		cr_assert_eq(link_receive(&worker, &frame), FLOW_WANT_READ);
	}

	for (int i = 0; i < UPDATES; i++)
		cr_assert(SSL_key_update(session, SSL_KEY_UPDATE_REQUESTED) &&
		          SSL_do_handshake(session) == 1);
	link_queue(&client, FRAME_RELEASE, KVY_OK, NULL, 0);
	cr_assert_eq(link_send(&client, &(struct payload){0}), FLOW_DONE);
	cr_assert_geq(pauses_before_a_frame(&worker), UPDATES);

	link_queue(&worker, FRAME_RESULT, KVY_OK, NULL, 0);
	cr_assert_eq(link_send(&worker, &(struct payload){0}), FLOW_DONE);
	cr_assert_geq(pauses_before_a_frame(&client), 1);
	link_finish(&worker);
	cr_assert_eq(link_receive(&client, &frame), FLOW_BROKEN);
	link_finish(&client);
	tls_destroy(tls);
	authority_finish(&authority);
}
