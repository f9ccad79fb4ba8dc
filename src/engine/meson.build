engine_enabled = get_option('engine').allowed()

engine_needs = [http_server_dep, client_dep, llama_dep, model_dep, curl]
engine_dep = declare_dependency(dependencies: engine_needs,
  link_with: static_library('engine',
    'answer.c', 'api.c', 'cache.c', 'crash_report.c', 'delta.c', 'devices.c', 'escape.c',
    'exchange.c', 'fields.c', 'generation.c', 'grammar.c', 'health_check.c', 'hook_client.c',
    'media.c', 'messages.c', 'model.c', 'options.c', 'pattern.c', 'pooling.c', 'prefill.c', 'prompt.c',
    'reasoning.c', 'refusal.c', 'request.c', 'sampling.c', 'scheduler.c', 'schema.c', 'self_test.c',
    'server.c', 'server_call.c', 'server_command.c', 'server_slot.c', 'slots.c', 'snapshot_list.c',
    'snapshots.c', 'split.c', 'transfer.c',
    dependencies: engine_needs))

hook_sources = files('hook/libllama.c', 'hook/padding.c', 'hook/sampling.c', 'hook/sharing.c',
                     'hook/state.c', 'hook/tokenize.c')
