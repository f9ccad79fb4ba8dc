loop_needs = [base_dep, libevent]
loop_dep = declare_dependency(dependencies: loop_needs,
  link_with: static_library('loop', 'acceptor.c', 'child.c', 'drain.c', 'loop.c', 'mailbox.c', 'pool.c',
                            dependencies: loop_needs))
