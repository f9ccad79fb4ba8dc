#include "trust/certificate.h"
#include "base/digest.h"
#include "base/tls.h"
#include "base/words.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

/* For hosts whose clocks are behind. */
#define BACKDATING_SECONDS 3600L

static char *take_text(BIO *text)
{
	char *start;
	long size = BIO_get_mem_data(text, &start);
	char *copy = xformat("%.*s", (int)size, start);

	BIO_free(text);
	return copy;
}

char *key_new(void)
{
	EVP_PKEY *key = EVP_EC_gen("P-256");
	BIO *text = BIO_new(BIO_s_mem());

	if (!PEM_write_bio_PrivateKey(text, key, NULL, NULL, 0, NULL, NULL))
		abort();
	EVP_PKEY_free(key);
	return take_text(text);
}

ProtobufCBinaryData key_public(const char *key)
{
	EVP_PKEY *pair = tls_read_key(key);
	int size = pair ? i2d_PUBKEY(pair, NULL) : 0;
	ProtobufCBinaryData encoded = {0};

	if (size > 0) {
		encoded = (ProtobufCBinaryData){(size_t)size, xmalloc((size_t)size)};
		i2d_PUBKEY(pair, &(uint8_t *){encoded.data});
	}
	EVP_PKEY_free(pair);
	return encoded;
}

static X509 *draft(const char *name, EVP_PKEY *key, kvy_duration lifetime)
{
	X509 *certificate = X509_new();

	X509_set_version(certificate, X509_VERSION_3);
	ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), random_u64() | 1);
	X509_gmtime_adj(X509_getm_notBefore(certificate), -BACKDATING_SECONDS);
	X509_gmtime_adj(X509_getm_notAfter(certificate), lifetime / SECOND);
	X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_UTF8,
	                           (const uint8_t *)name, -1, -1, 0);
	X509_set_pubkey(certificate, key);
	return certificate;
}

static bool extend(X509 *certificate, X509 *issuer, int kind, const char *value)
{
	X509V3_CTX context;

	X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
	X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, kind, value);
	bool added = extension && X509_add_ext(certificate, extension, -1);
	X509_EXTENSION_free(extension);
	return added;
}

static char *sign(X509 *certificate, X509 *issuer, EVP_PKEY *key)
{
	if (!X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) ||
	    !extend(certificate, issuer, NID_subject_key_identifier, "hash") ||
	    !extend(certificate, issuer, NID_authority_key_identifier, "keyid") ||
	    !X509_sign(certificate, key, EVP_sha256()))
		return NULL;
	BIO *text = BIO_new(BIO_s_mem());
	PEM_write_bio_X509(text, certificate);
	return take_text(text);
}

char *certificate_self_sign(const char *key)
{
	EVP_PKEY *pair = tls_read_key(key);
	char *name = xformat("kvyard CA %016" PRIx64, random_u64());
	X509 *certificate = draft(name, pair, AUTHORITY_LIFETIME);

	extend(certificate, certificate, NID_basic_constraints, "critical,CA:TRUE,pathlen:0");
	extend(certificate, certificate, NID_key_usage, "critical,keyCertSign,cRLSign");
	char *text = sign(certificate, certificate, pair);
	if (!text)
		abort();
	X509_free(certificate);
	EVP_PKEY_free(pair);
	free(name);
	return text;
}

static char *alternative_names(struct subject_names names)
{
	struct words hosts = {0}, entries = {0};
	struct in6_addr ignored;

	words_add_list(&hosts, names.hosts);
	words_add(&entries, xformat("DNS:%s" TLS_MEMBER_SUFFIX, names.member));
	for (size_t i = 0; i < hosts.count; i++) {
		bool numeric = inet_pton(AF_INET, hosts.items[i], &ignored) == 1 ||
		               inet_pton(AF_INET6, hosts.items[i], &ignored) == 1;

		words_add(&entries, xformat("%s:%s", numeric ? "IP" : "DNS", hosts.items[i]));
	}
	char *text = words_join(entries.items, entries.count, ",");
	words_finish(&entries);
	words_finish(&hosts);
	return text;
}

char *certificate_issue(const struct authority *authority, ProtobufCBinaryData public_key,
                        struct subject_names names, kvy_duration lifetime, struct error *error)
{
	X509 *issuer = tls_read_certificate(authority->certificate);
	EVP_PKEY *signer = tls_read_key(authority->key);
	EVP_PKEY *key = d2i_PUBKEY(NULL, &(const uint8_t *){public_key.data}, (long)public_key.len);
	X509 *certificate = key ? draft(names.member, key, lifetime) : NULL;
	char *alternatives = alternative_names(names);
	char *text = NULL;

	if (issuer && signer && certificate && X509_check_private_key(issuer, signer) &&
	    extend(certificate, issuer, NID_basic_constraints, "critical,CA:FALSE") &&
	    extend(certificate, issuer, NID_key_usage, "critical,digitalSignature") &&
	    extend(certificate, issuer, NID_ext_key_usage, "serverAuth,clientAuth") &&
	    extend(certificate, issuer, NID_subject_alt_name, alternatives))
		text = sign(certificate, issuer, signer);
	if (!text)
		error_format(error, "cannot certify %s: its key, or the CA, is damaged",
		             alternatives);
	free(alternatives);
	X509_free(certificate);
	EVP_PKEY_free(key);
	EVP_PKEY_free(signer);
	X509_free(issuer);
	return text;
}

char *certificate_issue_with_key(const struct authority *authority, char **key,
                                 struct subject_names names, kvy_duration lifetime,
                                 struct error *error)
{
	*key = key_new();
	ProtobufCBinaryData public_key = key_public(*key);
	char *certificate = certificate_issue(authority, public_key, names, lifetime, error);

	free(public_key.data);
	return certificate;
}
