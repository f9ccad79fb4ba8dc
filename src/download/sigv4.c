#include "download/sigv4.h"
#include "base/digest.h"
#include "base/text.h"

#include <openssl/hmac.h>
#include <string.h>

#define ALGORITHM "AWS4-HMAC-SHA256"
#define SHA256_OF_NOTHING "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

/* For the caller to free; empty if the URL has no such part. */
static char *part_of(CURLU *url, CURLUPart part)
{
	char *found = NULL;

	curl_url_get(url, part, &found, CURLU_NO_DEFAULT_PORT);
	char *copy = xstrdup(found ? found : "");
	curl_free(found);
	return copy;
}

static struct digest mac_of(const void *key, size_t size, const char *text)
{
	struct digest mac = {{0}};

	HMAC(EVP_sha256(), key, (int)size, (const uint8_t *)text, strlen(text), mac.bytes, NULL);
	return mac;
}

/* This and the next return hexadecimal, for the caller to free. */
static char *hash_request(CURLU *url, const struct words *headers, const char *names)
{
	char *path = part_of(url, CURLUPART_PATH), *query = part_of(url, CURLUPART_QUERY);
	char *lines = words_join(headers->items, headers->count, "\n");
	char *request =
		xformat("GET\n%s\n%s\n%s\n\n%s\n" SHA256_OF_NOTHING, path, query, lines, names);
	struct digest digest = digest_of(request, strlen(request));

	free(request);
	free(lines);
	free(query);
	free(path);
	return text_hex(digest.bytes, DIGEST_SIZE);
}

static char *sign_text(const struct remote_site *site, const char *day, const char *text)
{
	const char *const steps[] = {site->region, "s3", "aws4_request", text};
	char *secret = xformat("AWS4%s", site->secret);
	struct digest mac = mac_of(secret, strlen(secret), day);

	for (size_t i = 0; i < COUNT_OF(steps); i++)
		mac = mac_of(mac.bytes, DIGEST_SIZE, steps[i]);
	free(secret);
	return text_hex(mac.bytes, DIGEST_SIZE);
}

/* In their canonical order and spelling, which HTTP takes too. Returns their names. */
static const char *add_signed_headers(struct words *headers, const struct remote_site *site,
                                      CURLU *url, const char *moment)
{
	char *host = part_of(url, CURLUPART_HOST), *port = part_of(url, CURLUPART_PORT);

	words_add(headers, xformat("host:%s%s%s", host, *port ? ":" : "", port));
	words_add(headers, xstrdup("x-amz-content-sha256:" SHA256_OF_NOTHING));
	words_add(headers, xformat("x-amz-date:%s", moment));
	free(port);
	free(host);
	if (!site->token)
		return "host;x-amz-content-sha256;x-amz-date";
	words_add(headers, xformat("x-amz-security-token:%s", site->token));
	return "host;x-amz-content-sha256;x-amz-date;x-amz-security-token";
}

void sigv4_sign(struct words *headers, const struct remote_site *site, const char *url, time_t now)
{
	CURLU *parsed = curl_url();
	char day[16], moment[32];
	struct tm utc;

	gmtime_r(&now, &utc);
	strftime(day, sizeof(day), "%Y%m%d", &utc);
	strftime(moment, sizeof(moment), "%Y%m%dT%H%M%SZ", &utc);
	curl_url_set(parsed, CURLUPART_URL, url, 0);

	const char *names = add_signed_headers(headers, site, parsed, moment);
	char *hash = hash_request(parsed, headers, names);
	char *scope = xformat("%s/%s/s3/aws4_request", day, site->region);
	char *text = xformat(ALGORITHM "\n%s\n%s\n%s", moment, scope, hash);
	char *signature = sign_text(site, day, text);

	words_add(headers, xformat("Authorization: " ALGORITHM
	                           " Credential=%s/%s, SignedHeaders=%s, Signature=%s",
	                           site->key_id, scope, names, signature));
	free(signature);
	free(text);
	free(scope);
	free(hash);
	curl_url_cleanup(parsed);
}
