suites += {'link': [files('address.c', 'link.c'), [link_dep]]}
