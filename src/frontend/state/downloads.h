/* A download is the record of a `model add` whose files are still on their way to a frontend. */
#pragma once

#include "frontend/state/cluster.h"

#define DOWNLOAD_FETCHING KVY__DOWNLOAD__PHASE__FETCHING
#define DOWNLOAD_HASHING KVY__DOWNLOAD__PHASE__HASHING
#define DOWNLOAD_COMMITTING KVY__DOWNLOAD__PHASE__COMMITTING

/* NULL when there is none. It has failed if its error is set. */
const Kvy__Download *cluster_download(const struct cluster *cluster, const char *model);
/* Its progress or its failure, for a tenant: the source and the cause are the admin's to know. */
void download_describe(const Kvy__Download *download, struct error *text);
