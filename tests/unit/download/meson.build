suites += {'download': [files('backoff.c', 'collection.c', 'name.c', 'pieces.c', 'selection.c',
                            'sigv4.c'),
  [download_dep]]}
