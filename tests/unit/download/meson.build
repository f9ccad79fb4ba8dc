suites += {'download': [files('backoff.c', 'collection.c', 'name.c', 'pieces.c', 'selection.c'),
  [download_dep]]}
