#include "bus/probe.h"
#include "base/message.h"
#include "bus/internal.h"

#define TIMEOUT_MS 5000
#define LOGIN_ATTEMPTS 4 /* a challenge may have to be drawn again */

static void listen_for_beacon(natsConnection *connection, const char *name, Kvy__Beacon **beacon)
{
	natsSubscription *subscription = NULL;
	natsMsg *message = NULL;

	if (natsConnection_SubscribeSync(&subscription, connection,
	                                 subject_for(TOPIC_BEACON, name, "*").text) == NATS_OK &&
	    natsSubscription_NextMsg(&message, subscription, TIMEOUT_MS) == NATS_OK)
		*beacon = message_unpack(&kvy__beacon__descriptor, natsMsg_GetData(message),
		                         (size_t)natsMsg_GetDataLength(message));
	natsMsg_Destroy(message);
	natsConnection_Close(connection);
	natsSubscription_Destroy(subscription);
}

static bool has_jetstream(natsConnection *connection, struct error *error)
{
	jsAccountInfo *account = NULL;
	jsCtx *jetstream = NULL;
	natsStatus status = natsConnection_JetStream(&jetstream, connection, NULL);

	if (status == NATS_OK)
		status = js_GetAccountInfo(&account, jetstream, NULL, NULL);
	jsAccountInfo_Destroy(account);
	jsCtx_Destroy(jetstream);
	return status == NATS_OK ||
	       fail(error, "JetStream does not answer: %s", natsStatus_GetText(status));
}

enum probe_verdict bus_probe(const struct bus_login *login, enum member_kind kind, const char *name,
                             Kvy__Beacon **beacon, struct error *error)
{
	natsOptions *options = login_options(login, error);
	natsConnection *connection = NULL;
	natsStatus status = options ? NATS_ERR : NATS_CONNECTION_AUTH_FAILED;
	enum probe_verdict verdict = PROBE_JOINED;

	natsOptions_SetTimeout(options, TIMEOUT_MS);
	natsOptions_SetAllowReconnect(options, false);
	for (int attempt = 0; status == NATS_ERR && attempt < LOGIN_ATTEMPTS; attempt++)
		status = login_connect(&connection, options, error);
	natsOptions_Destroy(options);
	if (status != NATS_OK)
		verdict = status == NATS_CONNECTION_AUTH_FAILED ? PROBE_REFUSED : PROBE_UNREACHABLE;
	else if (kind == MEMBER_FRONTEND && !has_jetstream(connection, error))
		verdict = PROBE_NO_JETSTREAM;
	else if (beacon)
		listen_for_beacon(connection, name, beacon);
	natsConnection_Destroy(connection);
	nats_CloseAndWait(TIMEOUT_MS);
	return verdict;
}
