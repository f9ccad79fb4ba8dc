#include "frontend/state/downloads.h"
#include "base/units.h"

const Kvy__Download *cluster_download(const struct cluster *cluster, const char *model)
{
	return records_value(cluster->records, RECORD_DOWNLOAD, model, NULL);
}

void download_describe(const Kvy__Download *download, struct error *text)
{
	const char *name = download->spec->name;
	uint64_t done = download->phase == DOWNLOAD_FETCHING ? download->done : download->bytes;

	if (*download->error)
		error_format(text,
		             "the download of model %s has failed; `kvyard model ls` says why",
		             name);
	else
		error_format(text, "model %s is downloading: %s of %s; try again later", name,
		             format_size(done).text, format_size(download->bytes).text);
}
