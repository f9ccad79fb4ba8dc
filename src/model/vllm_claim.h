/* The GPUs that a vLLM command will fill, as its flags say. */
#pragma once

#include "control.pb-c.h"

#include <stdbool.h>

struct vllm_claim {
	uint32_t gpus;      /* 0 if the command chooses or shares them, or its flags do not tell */
	double utilization; /* the part of each that must be free when it starts */
	bool is_bounded;    /* the flags show that it will take no more than that */
};

struct vllm_claim vllm_claim_of(const Kvy__Variant *variant);
/* On any node. */
bool spec_runs_vllm(const Kvy__ModelSpec *spec);
/* Zero unless the node has GPUs, and its command for the spec runs vLLM. */
struct vllm_claim vllm_claim_on(const Kvy__Resources *resources, const Kvy__ModelSpec *spec);
