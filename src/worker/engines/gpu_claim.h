/* How much of its GPUs an engine may come to use, which the VRAM tier must leave to it. */
#pragma once

#include "worker/engines/resources.h"

/* Adds the replica's claim on each GPU to claims, which stops at UINT64_MAX. */
void gpu_claim_add(uint64_t claims[MAX_GPUS], const struct resources *resources,
                   const Kvy__ModelSpec *spec, const Kvy__Replica *replica);
