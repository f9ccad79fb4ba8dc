/* Reads the free memory of GPUs from NVIDIA's management library, which needs no CUDA context. */
#pragma once

#include "gpu/device.h"

#define GPU_METER_LIBRARY "libnvidia-ml.so.1"

/* NULL without that library, or if it does not know one of the devices. */
struct gpu_meter *gpu_meter_open(const char *library, const struct gpu_device *devices,
                                 size_t count);
void gpu_meter_close(struct gpu_meter *meter); /* safe on NULL */
/* A size for each device. False if one cannot be read. */
bool gpu_meter_read(struct gpu_meter *meter, uint64_t *free_bytes);
