http_server_needs = [loop_dep, jansson, microhttpd, gnutls]
http_server_dep = declare_dependency(dependencies: http_server_needs,
  link_with: static_library('http-server', 'https.c', 'json.c', 'json_dump.c', 'reply.c',
                            'request.c', 'server.c', 'token_meter.c', dependencies: http_server_needs))

http_client_needs = [loop_dep, curl]
http_client_dep = declare_dependency(dependencies: http_client_needs,
  link_with: static_library('http-client', 'client.c', dependencies: http_client_needs))
