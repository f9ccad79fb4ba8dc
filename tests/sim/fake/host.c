/* In place of what asks the machine or its files: launcher.c, inspection.c, access() and the like.
 */
#include "base/host.h"
#include "base/descriptors.h"
#include "fake/checkpoints.h"
#include "frontend/admin/inspection.h"
#include "gpu/device.h"
#include "worker/engines/launcher.h"

#include <errno.h>

int __wrap_access(const char *path, int mode); // NOLINT: the linker's name

int __wrap_access(UNUSED const char *path, UNUSED int mode) // NOLINT
{
	errno = ENOENT;
	return files_hidden[sim_current()->number] ? -1 : 0;
}

bool inspection_complete_spec(Kvy__ModelSpec *spec, UNUSED const char *roots,
                              UNUSED bool needs_gguf, UNUSED struct error *error)
{
	spec->memory = revision_at(spec->path)->memory;
	return true;
}

struct ram ram_measure(UNUSED const char *root)
{
	return (struct ram){1024 * GIB, 1024 * GIB};
}

char *cpu_name_read(UNUSED const char *root)
{
	return xstrdup("simulated");
}

unsigned cores_measure(UNUSED const char *root)
{
	return 1;
}

uint64_t descriptor_limit(void)
{
	return ENOUGH_DESCRIPTORS;
}

bool descriptors_available(UNUSED size_t wanted, UNUSED struct error *error)
{
	return true;
}

size_t gpu_discover(UNUSED struct gpu_device devices[GPU_MAX_DEVICES], UNUSED struct error *error)
{
	return 0;
}

bool launcher_init(struct launcher *launcher, const struct settings *settings,
                   UNUSED struct error *error)
{
	*launcher = (struct launcher){settings, "engine", "/sockets", .workspace = "/workspace"};
	return true;
}

void launcher_finish(UNUSED struct launcher *launcher)
{
}

bool launcher_has_builtin(UNUSED const struct launcher *launcher)
{
	return true;
}

void launcher_remove_socket(UNUSED const char *path)
{
}

void launcher_close(int *fd)
{
	*fd = 0;
}
