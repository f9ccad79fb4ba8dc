#include "download/verifier.h"
#include "base/text.h"
#include "checkpoint/disk.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define BUFFER_BYTES (256 * KIB)

static const EVP_MD *algorithm_of(const Kvy__RemoteFile *file)
{
	switch (file->hash) {
	case KVY__REMOTE_FILE__HASH__SHA256:
		return EVP_sha256();
	case KVY__REMOTE_FILE__HASH__GIT_SHA1:
		return EVP_sha1();
	case KVY__REMOTE_FILE__HASH__MD5:
		return EVP_md5();
	default:
		return NULL;
	}
}

void verifier_start(struct file_verifier *verifier, const Kvy__RemoteFile *file)
{
	const EVP_MD *algorithm = algorithm_of(file);
	char blob[32];

	verifier_finish(verifier);
	verifier->file = file;
	if (!algorithm)
		return;
	verifier->context = EVP_MD_CTX_new();
	if (!verifier->context)
		abort();
	if (!EVP_DigestInit_ex(verifier->context, algorithm, NULL)) {
		EVP_MD_CTX_free(verifier->context);
		verifier->context = NULL;
		return;
	}
	verifier->buffer = xmalloc(BUFFER_BYTES);
	int length = snprintf(blob, sizeof(blob), "blob %" PRIu64, file->size);
	if (file->hash == KVY__REMOTE_FILE__HASH__GIT_SHA1)
		EVP_DigestUpdate(verifier->context, blob, (size_t)length + 1);
}

void verifier_finish(struct file_verifier *verifier)
{
	EVP_MD_CTX_free(verifier->context);
	free(verifier->buffer);
	*verifier = (struct file_verifier){0};
}

bool verifier_advance(struct file_verifier *verifier, const char *path, uint64_t end,
                      struct error *error)
{
	if (!verifier->context) {
		verifier->offset = end;
		return true;
	}
	int fd = disk_open(path, O_RDONLY);
	bool readable = fd >= 0;

	while (readable && verifier->offset < end) {
		size_t size = MIN(end - verifier->offset, BUFFER_BYTES);

		readable = disk_read(fd, verifier->buffer, size, verifier->offset);
		if (readable)
			EVP_DigestUpdate(verifier->context, verifier->buffer, size);
		verifier->offset += size;
	}
	if (!readable)
		error_format(error, "cannot read %s: %m", path);
	if (fd >= 0)
		close(fd);
	return readable;
}

bool verifier_matches(struct file_verifier *verifier)
{
	uint8_t hash[EVP_MAX_MD_SIZE];
	char hex[2 * EVP_MAX_MD_SIZE + 1];
	unsigned size = 0;

	if (!verifier->context)
		return true;
	EVP_DigestFinal_ex(verifier->context, hash, &size);
	text_write_hex(hex, hash, size);
	return strcasecmp(hex, verifier->file->version) == 0;
}
