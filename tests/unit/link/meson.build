suites += {'link': [
  files('address.c', 'batch.c', 'authority.c', 'cipher.c', 'link.c', 'ring.c'), [link_dep]]}
