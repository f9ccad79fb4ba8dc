/* Reads what passes over NATS, for the trace and the checks. */
#pragma once

#include "bus/bus.h"
#include "scheduler.h"

/* For the bus. */
void wire_note_broadcast(const struct sim_host *host, enum topic topic, const void *message);
/* Also one that goes nowhere, since its sender has no connection. */
void wire_note_frame(const struct bus *sender, const char *peer, const uint8_t *data, size_t size);
/* Each just before the receiver handles the message. */
void wire_note_arrival(const uint8_t *data, size_t size);
void wire_note_heartbeat(const struct sim_host *worker, kvy_time sent);

/* When a frame was last sent. An open stream sends one each second. */
kvy_time wire_last_frame(void);
/* How many the host's last heartbeat listed, in any phase. */
size_t wire_replica_count(const struct sim_host *host);
