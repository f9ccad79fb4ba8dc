#include "frontend/control/rate_sync.h"
#include "base/message.h"

#define RATES_A_MESSAGE 128

struct rate_sync {
	struct control *control;
	struct timer *report_timer, *refresh_timer;
	bool report_due;

	Kvy__TokenRate rates[RATES_A_MESSAGE], *rate_list[RATES_A_MESSAGE];
	uint64_t used[RATES_A_MESSAGE][RATE_WINDOW];
};

static void report(void *context)
{
	struct rate_sync *sync = context;
	struct token_rates *rates = &sync->control->cluster.token_rates;
	Kvy__TokenRates message = KVY__TOKEN_RATES__INIT;

	sync->report_due = false;
	message.rates = sync->rate_list;
	while (message.n_rates < RATES_A_MESSAGE &&
	       token_rates_next_report(rates, clock_now(), message.rates[message.n_rates]))
		message.n_rates++;
	if (message.n_rates > 0)
		bus_broadcast(sync->control->bus, TOPIC_RATES, &message);
	rate_sync_changed(sync);
}

void rate_sync_changed(struct rate_sync *sync)
{
	if (sync->report_due || !sync->control->cluster.token_rates.unreported)
		return;
	sync->report_due = true;
	timer_once(sync->report_timer, 0);
}

static void refresh(void *context)
{
	struct rate_sync *sync = context;

	token_rates_refresh(&sync->control->cluster.token_rates, false, clock_now());
	rate_sync_changed(sync);
}

void rate_sync_greet(struct rate_sync *sync)
{
	token_rates_refresh(&sync->control->cluster.token_rates, true, clock_now());
	rate_sync_changed(sync);
}

void rate_sync_hear(struct rate_sync *sync, const char *sender, const void *data, size_t size)
{
	struct cluster *cluster = &sync->control->cluster;
	Kvy__TokenRates *message = message_unpack(&kvy__token_rates__descriptor, data, size);
	bool is_own = strcmp(sender, cluster->name) == 0;
	bool unblocks = false;

	for (size_t i = 0; message && i < message->n_rates; i++)
		unblocks |= token_rates_hear(&cluster->token_rates, is_own ? NULL : sender,
		                             message->rates[i], clock_now());
	message_free(message);
	if (unblocks)
		control_changed(sync->control);
}

struct rate_sync *rate_sync_create(struct control *control)
{
	struct rate_sync *sync = xcalloc(1, sizeof(*sync));

	sync->control = control;
	sync->report_timer = timer_new(control->loop, report, sync);
	sync->refresh_timer = timer_new(control->loop, refresh, sync);
	timer_every(sync->refresh_timer, RATE_REFRESH);
	for (size_t i = 0; i < RATES_A_MESSAGE; i++) {
		sync->rate_list[i] = &sync->rates[i];
		kvy__token_rate__init(&sync->rates[i]);
		sync->rates[i].used = sync->used[i];
	}
	return sync;
}

void rate_sync_destroy(struct rate_sync *sync)
{
	if (!sync)
		return;
	timer_free(sync->report_timer);
	timer_free(sync->refresh_timer);
	free(sync);
}
