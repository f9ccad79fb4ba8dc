#include "download/sigv4.h"

#include <criterion/criterion.h>
#include <string.h>

#define MAY_24_2013 1369353600

/* The credentials of the examples in Amazon's S3 reference. */
static struct remote_site site = {.key_id = "AKIAIOSFODNN7EXAMPLE",
                                  .secret = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
                                  .region = "us-east-1"};

Test(sigv4, signs_a_listing_as_amazons_example_does)
{
	struct words headers = {0};

	sigv4_sign(&headers, &site,
	           "https://examplebucket.s3.amazonaws.com:443/?max-keys=2&prefix=J", MAY_24_2013);
	cr_assert_not_null(
		strstr(headers.items[headers.count - 1],
	               "=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"));
	words_finish(&headers);
}

Test(sigv4, signs_the_port_and_a_sessions_token)
{
	struct words headers = {0};

	site.token = "session";
	sigv4_sign(&headers, &site, "http://[::1]:9000/models/m.gguf", MAY_24_2013);
	cr_assert_str_eq(headers.items[0], "host:[::1]:9000");
	cr_assert_str_eq(headers.items[3], "x-amz-security-token:session");
	cr_assert_not_null(strstr(headers.items[4], ";x-amz-security-token, Signature="));
	words_finish(&headers);
}
