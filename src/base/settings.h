/* Every setting: each is a flag and a KVYARD_* variable, declared once in settings.c. */
#pragma once

#include "base/clock.h"
#include "base/flags.h"

enum role {
	ROLE_ADMIN = 1 << 0,    /* commands that call the admin API */
	ROLE_TENANT = 1 << 1,   /* commands that act as a tenant */
	ROLE_BUDGET = 1 << 2,   /* whatever works out a load budget */
	ROLE_STATEFUL = 1 << 3, /* up, frontend and worker */
	ROLE_MEMBER = 1 << 4,   /* frontend and worker */
	ROLE_FRONTEND = 1 << 5,
	ROLE_WORKER = 1 << 6,
	ROLE_PEER = 1 << 7,    /* what differs for each worker, so `up` chooses it */
	ROLE_NETWORK = 1 << 8, /* whatever listens, or sets up a cluster */
	ROLE_UP = 1 << 9,      /* up, and doctor */
};

struct settings {
	const char *url;
	const char *admin_key;
	const char *api_key;
	const char *dir;
	const char *join;
	const char *ca;
	const char *encryption;
	const char *nats_url;
	const char *nats_server;
	kvy_duration drain_timeout;
	const char *log_format;
	const char *log_level;
	const char *metrics_key;

	const char *listen;
	const char *advertise;
	const char *cors_origins;
	const char *tls_cert;
	const char *tls_key;
	kvy_duration certificate_lifetime;
	const char *staging_listen;
	const char *model_roots;
	uint64_t download_budget;        /* 0 for none */
	kvy_duration model_load_timeout; /* 0 derives the budget from the size */
	kvy_duration load_wait, queue_timeout;
	kvy_duration usage_retention; /* 0 leaves the cluster's */

	const char *data_listen;
	const char *resp_listen;
	const char *metrics_listen;
	const char *data_advertise;
	const char *engine;
	const char *llama_server;
	const char *engine_env;
	const char *engine_user;
	bool forbid_exec;
	const char *labels;
	uint64_t model_memory;
	const char *gpu_memory;
	uint64_t ram_budget;
	const char *vram_budget;
	uint64_t disk_budget;
	uint64_t second_copy_percent;
	bool no_handover;
	uint64_t checkpoint_budget;
	const char *staging_over;
	const char *shared_roots;

	/* From a member's join file, not from flags. Each may be NULL. */
	struct tls *tls;
	struct {
		const char *name;   /* in its certificate */
		const char *host;   /* likewise: where the admin said that others reach it */
		const char *route;  /* its own address on the way to NATS */
		const char *labels; /* those that the admin gave it when the file was written */
	} member;
};

extern const struct flag settings_table[];
