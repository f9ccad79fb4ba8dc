page_source = custom_target('page', output: 'page.c',
  input: ['page/page.html', 'page/page.css', 'page/parts.js', 'page/page.js'],
  command: [find_program('page/embed.py'), '@INPUT@', '@OUTPUT@'])

frontend_needs = [metrics_dep, model_dep, bus_dep, trust_dep, checkpoint_dep, http_server_dep, llama_dep]
frontend_dep = declare_dependency(dependencies: frontend_needs,
  link_with: static_library('frontend',
    'admin_members.c', 'admission.c', 'certifier.c', 'revocations.c',
    'access.c', 'admin_logs.c', 'admin_models.c', 'admin_nodes.c', 'admin_tenants.c', 'api.c', 'block_feed.c',
    'chat_template.c', 'connector.c', 'engine_options.c', 'inspection.c', 'sampling.c',
    'definition.c', 'directory.c', 'fit.c', 'fleet.c', 'frontend.c', 'infer.c', 'input.c', 'jobs.c',
    'model_report.c', 'operation.c', 'placement.c', 'registration.c', 'marks.c', 'relay.c', 'roster.c', 'router.c', 'request_body.c', 'scaling.c',
    'serving.c', 'sources.c', 'swarm.c', 'tenants.c',
    'census.c', 'history.c', 'monitor.c', 'status.c', 'visit.c', page_source,
    dependencies: frontend_needs))
