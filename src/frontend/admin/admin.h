/* The calls of the admin API. */
#pragma once

#include "frontend/admin/operation.h"

json_t *nodes_json(const struct frontend *frontend);
const char *node_state(const struct node *node); /* NULL is offline */
operation_step admin_list_nodes;
operation_step admin_add_node;
operation_step admin_drain_node;
operation_step admin_resume_node;
operation_step admin_remove_node;
operation_step admin_rotate_key;

operation_step admin_list_tenants;
operation_step admin_add_tenant;
operation_step admin_set_tenant;
operation_step admin_rotate_tenant;
operation_step admin_purge_tenant;
operation_step admin_remove_tenant;

operation_step admin_list_models;
operation_step admin_add_model;
operation_step admin_load_model;
operation_step admin_unload_model;
operation_step admin_remove_model;
operation_step admin_set_model;
operation_step admin_read_logs;

struct dispatch;
/* Reads "name" and "node" into dispatch. Fails the operation, and returns NULL, for a bad one. */
const Kvy__Model *admin_find_model(struct operation *operation, struct dispatch *dispatch);
/* A mistyped label must not unload a model that is serving. */
bool admin_check_selector(const struct frontend *frontend, const Kvy__Model *model,
                          struct error *error);
