/* `model add` of a name on the hub, in S3 or on the web; and downloads as the admin sees them. */
#pragma once

#include "frontend/admin/operation.h"

/* Takes over spec, and the operation, which has no state yet. */
void model_download_start(struct operation *operation, Kvy__ModelSpec *spec);
/*
 * For a step that is being polled: cancels the model's download, and is true once there is none.
 * When it is false the step must return, since the operation may have failed.
 */
bool model_download_withdraw(struct operation *operation);
/* If a download would update the model, takes over the operation and cancels only that. */
bool model_download_roll_back(struct operation *operation, const Kvy__Model *model);
/* Adds "download" to the listed models that have one, and appends those that are yet to come. */
void model_download_list(const struct control *control, json_t *models);
