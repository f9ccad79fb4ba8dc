#include "worker/engines/file_check.h"

struct file_check {
	struct staging *staging;
	void (*done)(void *context, const char *failure); /* NULL once abandoned */
	void *context;
	bool intact;
	struct error error;
};

static void scan(void *context)
{
	struct file_check *check = context;

	check->intact = staging_is_intact(check->staging, &check->error);
}

static void on_scanned(void *context)
{
	struct file_check *check = context;

	if (check->done)
		check->done(check->context, check->intact ? NULL : check->error.message);
	else
		staging_release(check->staging);
	free(check);
}

struct file_check *file_check_start(struct pool *pool, struct staging *staging,
                                    void (*done)(void *context, const char *failure), void *context)
{
	struct file_check *check = xmalloc(sizeof(*check));

	*check = (struct file_check){.staging = staging, .done = done, .context = context};
	if (pool_submit(pool, scan, on_scanned, check))
		return check;
	free(check);
	return NULL;
}

void file_check_abandon(struct file_check *check)
{
	check->done = NULL;
}
