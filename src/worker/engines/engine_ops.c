#include "worker/engines/engine_ops.h"
#include "model/room.h"

const Kvy__Variant *engine_command_for(const Kvy__Server *server, const Kvy__Resources *resources)
{
	for (size_t i = 0; i < server->n_commands; i++) {
		const Kvy__Variant *command = server->commands[i];

		if (!missing_label(resources, command->selector, command->n_selector))
			return command;
	}
	return NULL;
}

const struct engine_ops *engine_ops_for(const Kvy__ModelSpec *spec, const Kvy__Resources *resources)
{
	const Kvy__Server *server = spec->server;

	if (!server)
		return &llama_engine_ops;
	const Kvy__Variant *command = engine_command_for(server, resources);
	/* The connector can be offered only to a vLLM that this worker starts. */
	if (!command)
		return &generic_engine_ops;
	bool is_vllm = server->kind == KVY__SERVER__KIND__UNDECLARED
	                       ? command->runs_vllm
	                       : server->kind == KVY__SERVER__KIND__VLLM;
	return is_vllm ? &vllm_engine_ops : &generic_engine_ops;
}
