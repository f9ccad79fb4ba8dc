/* The names of a split GGUF's files, which end like "-00001-of-00003.gguf". No I/O. */
#pragma once

/* Each is 0 for any other name. */
unsigned shard_count(const char *name);
unsigned shard_number(const char *name);

/* The name of another shard of that set, or any other name as it is. For the caller to free. */
char *shard_name(const char *name, unsigned number);
