#include "base/host.h"
#include "base/file.h"

#include <criterion/criterion.h>
#include <sched.h>
#include <string.h>
#include <sys/param.h>

static char root[] = "/tmp/kvyard-host-XXXXXX";
static unsigned cpus;

static void create(void)
{
	cpu_set_t allowed;

	cr_assert(mkdtemp(root));
	cr_assert_eq(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
	cpus = (unsigned)CPU_COUNT(&allowed);
}

static void destroy(void)
{
	directory_remove(root);
}

TestSuite(cores, .init = create, .fini = destroy);

static void put(const char *directory, const char *name, const char *text)
{
	char *parent = xformat("%s/%s", root, directory);
	char *path = xformat("%s/%s", parent, name);
	struct error error;

	cr_assert(directory_create(parent, &error));
	cr_assert(file_replace(path, text, strlen(text), &error));
	free(path);
	free(parent);
}

Test(cores, count_a_pair_of_hardware_threads_once)
{
	cr_assert_eq(cores_measure(root), cpus);
	put("sys/devices/system/cpu/smt", "active", "1\n");
	cr_assert_eq(cores_measure(root), (cpus + 1) / 2);
}

Test(cores, are_held_to_the_tightest_quota_rounded_down_to_at_least_one)
{
	put("proc/self", "cgroup", "0::/slice/unit\n");
	put("sys/fs/cgroup/slice/unit", "cpu.max", "max 100000\n");
	cr_assert_eq(cores_measure(root), cpus);
	put("sys/fs/cgroup/slice/unit", "cpu.max", "250000 100000\n");
	cr_assert_eq(cores_measure(root), MIN(cpus, 2));
	put("sys/fs/cgroup/slice", "cpu.max", "190000 100000\n");
	cr_assert_eq(cores_measure(root), 1);
	put("sys/fs/cgroup/slice", "cpu.max", "5000 100000\n");
	cr_assert_eq(cores_measure(root), 1);
}

Test(cores, are_named_by_their_model_or_on_arm_by_their_part)
{
	static const char *const cases[][2] = {
		{"processor\t: 0\nmodel name\t: AMD EPYC 9654\nmodel name\t: other\n",
	         "AMD EPYC 9654"},
		{"processor\t: 0\nCPU part\t: 0xd42\n", "0xd42"},
		{"processor\t: 0\n", ""},
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		put("proc", "cpuinfo", cases[i][0]);
		char *name = cpu_name_read(root);
		cr_assert_str_eq(name, cases[i][1]);
		free(name);
	}
}
