#include "link/member.h"
#include "rig.h"

#include <signal.h>

static void start_with_tls(void)
{
	setenv("RIG_LINK", "tls", 1);
	rig_start();
}

TestSuite(tls, .init = start_with_tls, .fini = rig_stop);

static void expect_refusal(kvy_client *client, const char *cause)
{
	char text[512];

	assert_status(sample_lookup(client, sample_new(1, 1, 1), NULL), KVY_MISS_UNAVAILABLE);
	cr_assert_eq(kvy_last_error(client, text, sizeof(text)), strlen(text));
	cr_assert(strstr(text, cause), "'%s' lacks '%s'", text, cause);
}

static kvy_client *client_at(const char *scheme_and_host)
{
	char *url = xformat("%s%s", scheme_and_host, strrchr(w1->data_url, ':'));
	kvy_client *client = rig_client(url, ALICE_KEY);

	free(url);
	return client;
}

static void restart_w1_as(struct tls *tls)
{
	w1->settings.tls = tls;
	rig_restart_worker(w1);
}

Test(tls, a_worker_is_verified_by_its_host_or_its_name)
{
	sample_put(client_at("tls://127.0.0.1"), sample_new(1, 1, 100));
	sample_put(client_at("TLS://Node@localhost"), sample_new(1, 1, 100));
	expect_refusal(client_at("tls://localhost"), "hostname mismatch");
	expect_refusal(client_at("tls://another@127.0.0.1"), "hostname mismatch");
}

Test(tls, a_wrong_ca_is_named)
{
	struct test_authority another;

	authority_init(&another);
	restart_w1_as(authority_admit(&another, &another, "node", -1, 1));
	expect_refusal(w1->alice, "not from a trusted CA");
	authority_finish(&another);
}

Test(tls, a_wrong_clock_is_named_until_a_connection_succeeds)
{
	restart_w1_as(authority_admit(&rig.authority, &rig.authority, "node", 1, 2));
	expect_refusal(w1->alice, "check this host's clock");
	tls_destroy(w1->settings.tls);
	restart_w1_as(rig.member);
	sample_put(w1->alice, sample_new(1, 1, 100));
	cr_assert_eq(kvy_last_error(w1->alice, NULL, 0), 0);
}

Test(tls, plaintext_against_tls_is_named_both_ways)
{
	expect_refusal(client_at("tcp://127.0.0.1"), "must start with tls://");
	w1->settings.encryption = "never";
	rig_restart_worker(w1);
	expect_refusal(w1->alice, "does not speak TLS");
}

Test(tls, a_missing_or_unusable_ca_is_named)
{
	const char *const paths[] = {"/nonexistent", "/dev/null", "/dev/zero", "/"};
	const char *const causes[] = {"No such file", "PEM", "larger than", "Is a directory"};
	kvy_client *client;
	char text[512];

	assert_status(kvy_open(w1->data_url, ALICE_KEY, &client), KVY_OK);
	for (size_t i = 0; i < COUNT_OF(paths); i++) {
		assert_status(kvy_set_ca(client, paths[i]), KVY_INVALID_ARGUMENT);
		kvy_last_error(client, text, sizeof(text));
		cr_assert(strstr(text, causes[i]), "%s", text);
	}
	expect_refusal(client, "needs the cluster's CA");
	kvy_close(client);
}

static kvy_status open_as(struct link *link, struct tls *tls, struct error *error)
{
	struct address address = rig_address(w1->data_url);

	address.tls = tls;
	kvy_status status = channel_open(link, &address, &forever, error);
	tls_destroy(tls);
	return status;
}

static void open_as_tenant(struct link *link)
{
	struct error error;

	assert_status(
		open_as(link,
	                tls_create(&(struct tls_identity){.authority = rig.authority.pem}, &error),
	                &error),
		KVY_OK);
}

static void count_diversion(void *count, struct link *link)
{
	++*(atomic_int *)count;
	link_finish(link);
}

Test(tls, only_a_member_is_a_peer_or_is_staged_to)
{
	const struct peer_proof proof = rig_proof(&rig.alice);
	static atomic_int diverted;
	struct link link;

	rig_enter();
	block_service_divert(w1->service, count_diversion, &diverted);
	rig_leave();
	for (int member = 0; member < 2; member++) {
		for (int staging = 0; staging < 2; staging++) {
			if (member)
				bare_open(&link, w1->data_url);
			else
				open_as_tenant(&link);
			if (staging) {
				link_queue(&link, FRAME_STAGING, KVY_OK, NULL, 0);
				assert_status(bare_status(&link), KVY_MISS_UNAVAILABLE);
				cr_assert_eq(diverted, member);
			} else {
				assert_status(bare_prove(&link, &proof),
				              (member ? KVY_OK : KVY_UNAUTHORIZED));
			}
			link_finish(&link);
		}
	}
}

Test(tls, a_member_of_another_cluster_or_with_an_expired_certificate_is_told_so)
{
	struct test_authority another;
	struct error error;
	struct link link;

	authority_init(&another);
	struct tls *members[] = {authority_admit(&another, &rig.authority, "node", -1, 1),
	                         authority_admit(&rig.authority, &rig.authority, "node", -2, -1)};
	for (size_t i = 0; i < COUNT_OF(members); i++) {
		assert_status(open_as(&link, members[i], &error), KVY_MISS_UNAVAILABLE);
		cr_assert(strstr(error.message, "refused this member's certificate"), "%s",
		          error.message);
	}
	authority_finish(&another);
}

Test(tls, writing_to_a_worker_that_has_gone_raises_no_signal)
{
	struct link link;

	signal(SIGPIPE, SIG_DFL);
	bare_open(&link, w1->data_url);
	rig_stop_worker(w1);
	eventually(channel_send(&link, "more", 4, &forever) == KVY_MISS_UNAVAILABLE);
}

Test(tls, a_member_dials_plaintext_only_on_loopback_or_when_told_to)
{
	static const struct {
		const char *url, *encryption;
		bool allowed;
	} cases[] = {
		{"tcp://127.0.0.1:1", "auto", true},     {"tcp://192.0.2.1:1", "auto", false},
		{"tcp://host.example:1", "auto", false}, {"tcp://192.0.2.1:1", "never", true},
		{"tcp://127.0.0.1:1", "always", false},  {"tls://192.0.2.1:1", "auto", true},
		{"unix:///socket", "never", false},      {"", "never", false},
	};
	struct address address;
	struct error error;

	for (size_t i = 0; i < COUNT_OF(cases); i++)
		cr_expect_eq(member_address(cases[i].url,
		                            &(struct settings){.encryption = cases[i].encryption},
		                            &address, &error),
		             cases[i].allowed, "%s with %s", cases[i].url, cases[i].encryption);
}

Test(tls, a_worker_with_no_inbound_port_still_pulls)
{
	struct sample_chain *sample = sample_new(1, 2, 100000);

	w2->settings.data_listen = "None";
	rig_restart_worker(w2);
	cr_assert_str_empty(block_service_data_url(w2->service));
	sample_put(w1->alice, sample);
	sample_expect(rig_client(block_service_local_url(w2->service), ALICE_KEY), sample);
}
