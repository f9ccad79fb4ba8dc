#include "cli/command.h"

/* In the order of the help. */
// clang-format off
#define COMMANDS(X) \
	X(up) \
	X(status) \
	X(usage) \
	X(model_add) \
	X(model_load) \
	X(model_unload) \
	X(model_rollback) \
	X(model_ls) \
	X(model_show) \
	X(model_set) \
	X(model_logs) \
	X(model_rm) \
	X(cache_warm) \
	X(cache_ls) \
	X(cache_rm) \
	X(tenant_add) \
	X(tenant_ls) \
	X(tenant_set) \
	X(tenant_rotate) \
	X(tenant_purge) \
	X(tenant_rm) \
	X(tenant_key_add) \
	X(tenant_key_ls) \
	X(tenant_key_set) \
	X(tenant_key_rm) \
	X(export) \
	X(apply) \
	X(node_add) \
	X(node_ls) \
	X(node_set) \
	X(node_drain) \
	X(node_resume) \
	X(node_rm) \
	X(admin_rotate) \
	X(admin_read_key) \
	X(block_put) \
	X(block_lookup) \
	X(block_get) \
	X(budget) \
	X(doctor) \
	X(completion) \
	X(manual) \
	X(init) \
	X(backup) \
	X(restore) \
	X(frontend) \
	X(worker) \
	X(bench_blocks) \
	X(bench_trace)
// clang-format on

#define DECLARE(name) extern const struct command command_##name;
#define LIST(name) &command_##name,

COMMANDS(DECLARE)

const struct command *const commands[] = {COMMANDS(LIST) NULL};
