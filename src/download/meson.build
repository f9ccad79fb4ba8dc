download_needs = [checkpoint_dep, jansson, curl]
download_dep = declare_dependency(dependencies: download_needs,
  link_with: static_library('download',
    'cache.c', 'collection.c', 'fetch.c', 'hub.c', 'name.c', 'pieces.c', 'remote.c', 'request.c',
    'resolve.c', 's3.c', 'selection.c', 'sigv4.c', 'site.c', 'verifier.c',
    dependencies: download_needs))
