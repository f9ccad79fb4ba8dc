/* What goes wrong. Each schedule has only some kinds of fault, so that each kind gets to matter. */
#pragma once

#include "base/clock.h"

void faults_start(void);
/* One every minute or two, to frontends, links and JetStream. */
void faults_start_sparse(void);
/* Ends those that are under way too. */
void faults_stop(void);
/* The last moment with a fault of a process, a link or JetStream. Engines' faults do not count. */
kvy_time faults_last_disturbance(void);
