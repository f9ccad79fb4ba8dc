#include "cli/command.h"
#include "gpu/device.h"

int main(int argc, char **argv)
{
	gpu_number_by_bus();
	return cli_main(argc, argv);
}
