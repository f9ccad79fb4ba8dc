suites += {'resp': [files('resp.c'), [resp_dep]]}
suites += {'worker': [files('bandwidth.c', 'prefix_index.c'), [worker_dep]]}
