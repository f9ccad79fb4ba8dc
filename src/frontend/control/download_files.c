#include "frontend/control/download_files.h"
#include "base/message.h"
#include "frontend/state/downloads.h"
#include "frontend/state/revisions.h"

static void add_key(struct words *keys, const Kvy__ModelSpec *spec)
{
	if (spec && spec->remote)
		words_add(keys, xstrdup(remote_key(spec->remote).text));
}

struct words download_files_referenced(const struct cluster *cluster)
{
	struct words keys = {0};

	RECORDS_EACH (record, cluster->records, RECORD_MODEL) {
		const Kvy__Model *model = record->value;
		const struct model_revisions revisions = model_revisions(model);

		for (size_t i = 0; i < revisions.count; i++)
			add_key(&keys, revisions.items[i].spec);
		add_key(&keys, model->rollback ? model->rollback->spec : NULL);
	}
	RECORDS_EACH (record, cluster->records, RECORD_DOWNLOAD)
		add_key(&keys, ((const Kvy__Download *)record->value)->spec);
	return keys;
}

static bool lies_below(const char *path, const char *directory)
{
	size_t length = strlen(directory);

	return strncmp(path, directory, length) == 0 && path[length] == '/';
}

bool download_files_are_all(const Kvy__ModelSpec *spec)
{
	for (size_t i = 0; i < spec->n_adapters; i++)
		if (!lies_below(spec->adapters[i]->path, spec->path))
			return false;
	return spec->remote != NULL;
}

static void move_adapters(Kvy__ModelSpec *spec, const char *from, const char *to)
{
	for (size_t i = 0; i < spec->n_adapters; i++) {
		char *path = spec->adapters[i]->path;

		if (!lies_below(path, from))
			continue;
		spec->adapters[i]->path = xformat("%s%s", to, path + strlen(from));
		free(path);
	}
}

Kvy__ModelSpec *download_files_localize(const Kvy__ModelSpec *spec,
                                        const struct download_lease *lease)
{
	const char *directory = download_lease_directory(lease), *entry = spec->remote->entry;
	Kvy__ModelSpec *local = message_clone(spec);
	char *path = xformat("%s%s%s", directory, *entry ? "/" : "", entry);

	move_adapters(local, spec->path, directory);
	remote_set_text(&local->path, path);
	free(path);
	return local;
}

void download_files_restore(Kvy__ModelSpec *local, const char *pinned,
                            const struct download_lease *lease)
{
	move_adapters(local, download_lease_directory(lease), pinned);
	remote_set_text(&local->path, pinned);
}
