page_source = custom_target('page', output: 'page.c',
  input: ['observe/page/page.html', 'observe/page/page.css', 'observe/page/parts.js', 'observe/page/page.js'],
  command: [find_program('observe/page/embed.py'), '@INPUT@', '@OUTPUT@'])

frontend_needs = [metrics_dep, model_dep, bus_dep, trust_dep, checkpoint_dep, http_server_dep, llama_dep]
frontend_dep = declare_dependency(dependencies: frontend_needs,
  link_with: static_library('frontend',
    'state/candidate.c', 'state/cluster.c', 'state/directory.c', 'state/jobs.c', 'state/nodes.c',
    'state/peer_frontends.c', 'state/replica_set.c', 'state/revisions.c', 'state/tenants.c',
    'policy/access.c', 'policy/actions.c', 'policy/dispatch.c', 'policy/drain.c', 'policy/fit.c',
    'policy/job_step.c', 'policy/order.c', 'policy/place.c', 'policy/prefix_hash.c', 'policy/route.c',
    'policy/scale.c', 'policy/update.c', 'policy/update_begin.c',
    'control/certifier.c', 'control/chunk_tracker.c', 'control/config_push.c', 'control/control.c',
    'control/directory_sync.c', 'control/job_run.c', 'control/reconcile.c', 'control/relay.c',
    'control/revocations.c', 'control/sources.c', 'control/worker_scrape.c',
    'observe/history.c', 'observe/monitor.c', 'observe/request_log.c',
    'api/admission.c', 'api/api.c', 'api/connector.c', 'api/infer.c', 'api/request_body.c', 'api/salt.c',
    'admin/chat_template.c', 'admin/definition.c', 'admin/drain.c', 'admin/engine_options.c', 'admin/input.c',
    'admin/inspection.c', 'admin/logs.c', 'admin/members.c', 'admin/model_add.c', 'admin/model_report.c',
    'admin/models.c', 'admin/nodes.c', 'admin/operation.c', 'admin/sampling.c', 'admin/status.c',
    'admin/tenants.c', 'admin/updates.c',
    'frontend.c', 'routes.c', 'run.c', page_source,
    dependencies: frontend_needs))
