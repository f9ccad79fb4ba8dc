/* The runtime of a build without the CUDA Toolkit. */
#include "gpu/runtime.h"

static const char *explain(UNUSED int code)
{
	return "this build has no CUDA support; build kvyard with nvcc on PATH";
}

static int count_devices(int *count)
{
	*count = 0;
	return 1;
}

const struct gpu_runtime gpu_runtime = {.explain = explain, .count_devices = count_devices};
