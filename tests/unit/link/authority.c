#include "authority.h"

#include <criterion/criterion.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

static char *take_text(BIO *bio)
{
	char *bytes;
	long size = BIO_get_mem_data(bio, &bytes);
	char *text = xformat("%.*s", (int)size, bytes);

	BIO_free(bio);
	return text;
}

static char *certificate_text(X509 *certificate)
{
	BIO *bio = BIO_new(BIO_s_mem());

	PEM_write_bio_X509(bio, certificate);
	return take_text(bio);
}

static X509 *draft(EVP_PKEY *key, const char *name, int first_day, int last_day)
{
	X509 *certificate = X509_new();

	X509_set_version(certificate, X509_VERSION_3);
	X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
	                           (const uint8_t *)name, -1, -1, 0);
	X509_time_adj_ex(X509_getm_notBefore(certificate), first_day, 0, NULL);
	X509_time_adj_ex(X509_getm_notAfter(certificate), last_day, 0, NULL);
	X509_set_pubkey(certificate, key);
	return certificate;
}

static void sign(const struct test_authority *authority, X509 *certificate, int kind,
                 const char *value)
{
	X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, NULL, kind, value);

	X509_add_ext(certificate, extension, -1);
	X509_EXTENSION_free(extension);
	X509_set_issuer_name(certificate, X509_get_subject_name(authority->certificate));
	cr_assert(X509_sign(certificate, authority->key, EVP_sha256()));
}

void authority_init(struct test_authority *authority)
{
	authority->key = EVP_EC_gen("P-256");
	authority->certificate = draft(authority->key, "test CA", -10, 10);
	sign(authority, authority->certificate, NID_basic_constraints, "critical,CA:TRUE");
	authority->pem = certificate_text(authority->certificate);
}

void authority_finish(struct test_authority *authority)
{
	EVP_PKEY_free(authority->key);
	X509_free(authority->certificate);
	free(authority->pem);
}

struct tls *authority_admit(const struct test_authority *authority,
                            const struct test_authority *trusted, const char *member, int first_day,
                            int last_day)
{
	EVP_PKEY *key = EVP_EC_gen("P-256");
	X509 *certificate = draft(key, member, first_day, last_day);
	char *names = xformat("DNS:%s" TLS_MEMBER_SUFFIX ",IP:127.0.0.1", member);
	BIO *bio = BIO_new(BIO_s_mem());
	struct error error;

	sign(authority, certificate, NID_subject_alt_name, names);
	PEM_write_bio_PrivateKey(bio, key, NULL, NULL, 0, NULL, NULL);
	char *texts[] = {certificate_text(certificate), take_text(bio)};
	struct tls *tls =
		tls_create(&(struct tls_identity){trusted->pem, texts[0], texts[1]}, &error);
	cr_assert(tls, "%s", error.message);
	free(texts[0]);
	free(texts[1]);
	free(names);
	X509_free(certificate);
	EVP_PKEY_free(key);
	return tls;
}
