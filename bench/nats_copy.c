/*
 * The peer for staging over NATS: one file through a server, pipelined, hashed and synced, with
 * nothing else. Usage: bench-nats-copy URL FROM TO. Prints the seconds that it took.
 */
#include "base/clock.h"
#include "base/digest.h"
#include "base/memory.h"

#include <err.h>
#include <fcntl.h>
#include <nats/nats.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define PIECE (512 * KIB)
#define WINDOW 32
#define PATIENCE_MS 60000

struct end {
	natsConnection *connection;
	natsSubscription *inbox;
};

static void check(natsStatus status)
{
	if (status != NATS_OK)
		errx(1, "%s", natsStatus_GetText(status));
}

static struct end join(const char *url, const char *subject)
{
	natsOptions *options;
	struct end end;

	check(natsOptions_Create(&options));
	check(natsOptions_SetURL(options, url));
	check(natsOptions_SetSendAsap(options, true));
	check(natsConnection_Connect(&end.connection, options));
	check(natsConnection_SubscribeSync(&end.inbox, end.connection, subject));
	check(natsConnection_Flush(end.connection));
	natsOptions_Destroy(options);
	return end;
}

static natsMsg *take(const struct end *end)
{
	natsMsg *message;

	check(natsSubscription_NextMsg(&message, end->inbox, PATIENCE_MS));
	return message;
}

static void send_file(const struct end *end, int file)
{
	static char piece[PIECE];
	ssize_t size;

	for (size_t sent = 0; (size = read(file, piece, PIECE)) > 0; sent++) {
		if (sent >= WINDOW)
			natsMsg_Destroy(take(end));
		check(natsConnection_Publish(end->connection, "data", piece, (int)size));
	}
	check(natsConnection_FlushTimeout(end->connection, PATIENCE_MS));
}

static void receive_file(const struct end *end, int file, off_t total)
{
	for (off_t offset = 0; offset < total;) {
		natsMsg *message = take(end);
		int size = natsMsg_GetDataLength(message);
		struct digest digest = digest_of(natsMsg_GetData(message), (size_t)size);

		if (write(file, natsMsg_GetData(message), (size_t)size) != size)
			err(1, "write");
		sync_file_range(file, offset, size, SYNC_FILE_RANGE_WRITE);
		offset += size;
		natsMsg_Destroy(message);
		check(natsConnection_Publish(end->connection, "credit", &digest, sizeof(digest)));
	}
	if (fsync(file) != 0)
		err(1, "fsync");
}

int main(int argc, char **argv)
{
	struct stat status;
	int ready[2];
	char byte = 0;

	if (argc != 4)
		errx(2, "usage: bench-nats-copy URL FROM TO");
	int from = open(argv[2], O_RDONLY);
	int to = open(argv[3], O_WRONLY | O_CREAT | O_EXCL, 0600);
	if (from < 0 || to < 0 || fstat(from, &status) != 0 || pipe(ready) != 0)
		err(1, "cannot open the files");
	bool sends = fork() == 0;
	struct end end = join(argv[1], sends ? "credit" : "data");
	if ((sends ? write(ready[1], &byte, 1) : read(ready[0], &byte, 1)) != 1)
		err(1, "pipe");
	if (sends) {
		natsMsg_Destroy(take(&end));
		send_file(&end, from);
		return 0;
	}
	kvy_time start = clock_now();
	check(natsConnection_Publish(end.connection, "credit", NULL, 0));
	receive_file(&end, to, status.st_size);
	printf("%f\n", (double)(clock_now() - start) / SECOND);
	wait(NULL);
	return 0;
}
