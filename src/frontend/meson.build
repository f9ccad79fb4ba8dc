page_source = custom_target('page', output: 'page.c',
  input: ['observe/page/page.html', 'observe/page/page.css', 'observe/page/parts.js', 'observe/page/page.js'],
  command: [find_program('observe/page/embed.py'), '@INPUT@', '@OUTPUT@'])

frontend_needs = [metrics_dep, model_dep, bus_dep, trust_dep, checkpoint_dep, http_server_dep, llama_dep]
frontend_dep = declare_dependency(dependencies: frontend_needs,
  link_with: static_library('frontend',
    'admin/members.c', 'api/admission.c', 'control/certifier.c', 'control/revocations.c',
    'policy/access.c', 'admin/logs.c', 'admin/models.c', 'admin/nodes.c', 'admin/tenants.c', 'routes.c', 'control/directory_sync.c',
    'admin/chat_template.c', 'api/connector.c', 'admin/engine_options.c', 'admin/inspection.c', 'admin/sampling.c',
    'admin/definition.c', 'state/directory.c', 'policy/fit.c', 'state/nodes.c', 'frontend.c', 'api/infer.c', 'admin/input.c', 'control/job_run.c',
    'admin/model_report.c', 'admin/operation.c', 'policy/place.c', 'admin/model_add.c', 'policy/prefix_hash.c', 'control/relay.c', 'state/replica_set.c', 'policy/route.c', 'api/request_body.c', 'policy/scale.c',
    'policy/dispatch.c', 'control/sources.c', 'control/chunk_tracker.c', 'control/config_push.c',
    'control/worker_scrape.c', 'observe/history.c', 'observe/monitor.c', 'admin/status.c', 'observe/request_log.c', page_source,
    dependencies: frontend_needs))
