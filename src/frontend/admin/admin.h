/* The calls of the admin API. */
#pragma once

#include "frontend/admin/operation.h"

operation_step admin_report_status;
operation_step admin_list_definitions;
operation_step admin_report_usage;

json_t *nodes_json(const struct cluster *cluster);
operation_step admin_list_nodes;
operation_step admin_add_node;
operation_step admin_set_node;
operation_step admin_drain_node;
operation_step admin_resume_node;
operation_step admin_remove_node;
operation_step admin_rotate_key;
operation_step admin_set_read_key;

json_t *tenant_json(const Kvy__Tenant *tenant);
operation_step admin_list_tenants;
operation_step admin_check_tenant;
operation_step admin_add_tenant;
operation_step admin_set_tenant;
operation_step admin_rotate_tenant;
operation_step admin_purge_tenant;
operation_step admin_remove_tenant;
/* The step after a tenant's record is written: waits until the workers have it. */
operation_step admin_await_tenant;

operation_step admin_list_keys;
operation_step admin_add_key;
operation_step admin_set_key;
operation_step admin_remove_key;
/* Gives the key a new secret, which goes in the result. digest must outlive the key. */
void admin_make_key(struct operation *operation, Kvy__TenantKey *key, struct digest *digest);

operation_step admin_list_models;
operation_step admin_show_model;
operation_step admin_check_model;
operation_step admin_add_model;
operation_step admin_roll_back_model;
operation_step admin_load_model;
operation_step admin_unload_model;
operation_step admin_remove_model;
operation_step admin_set_model;
operation_step admin_read_logs;

operation_step admin_warm_cache;
operation_step admin_list_cache;
operation_step admin_remove_cache;

/* These fail the operation, and return NULL, for a bad input. */
const Kvy__Node *admin_find_node(struct operation *operation);
struct dispatch;
/* Also reads "node" into dispatch. */
const Kvy__Model *admin_find_model(struct operation *operation, struct dispatch *dispatch);
/* Against the rest of the cluster: its names are free, and its selector leaves it a node. */
bool admin_check_policy(const struct cluster *cluster, const Kvy__Model *model,
                        struct error *error);
bool admin_check_selector(const struct cluster *cluster, const Kvy__Model *model,
                          struct error *error);
