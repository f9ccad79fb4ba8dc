#include "download/name.h"
#include "../mentions.h"
#include "download/remote.h"

#include <stdio.h>

static const char *shown(const char *text)
{
	return text ? text : "-";
}

/* Its container, revision, choice, path and query; or the error. */
static const char *parts_of(const char *text)
{
	static struct error result;
	struct remote_name name;

	if (remote_name_parse(&name, text, &result))
		error_format(&result, "%s %s %s %s %s", shown(name.container), shown(name.revision),
		             shown(name.choice), shown(name.path), shown(name.query));
	remote_name_finish(&name);
	return result.message;
}

Test(name, a_repository_is_read_as_people_write_it)
{
	static const char *const cases[][2] = {
		{"hf://org/m", "org/m - - - -"},
		{" HF://org/m/\r\n", "org/m - - - -"},
		{"hf://org/m@v1:Q8_0", "org/m v1 Q8_0 - -"},
		{"hf://org/m:Q8_0@v1", "org/m v1 Q8_0 - -"},
		{"hf://org/m@refs/pr/1", "org/m refs/pr/1 - - -"},
		{"hf://org/m/dir/a.gguf", "org/m - dir/a.gguf - -"},
		{"https://huggingface.co/org/m?library=x", "org/m - - - -"},
		{"https://hf.co/org/m/tree/v1/", "org/m v1 - - -"},
		{"https://huggingface.co/org/m/blob/main/a%20b.gguf", "org/m main a b.gguf - -"},
		{"https://huggingface.co/org/m/resolve/v1/a.gguf?download=true",
	         "org/m v1 a.gguf - -"},
		{"s3://bucket", "bucket - -  -"},
		{"s3://bucket/dir/a b?.gguf", "bucket - - dir/a b?.gguf -"},
		{"https://host/a.gguf?key=1#top", "- - - https://host/a.gguf key=1"},
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		cr_assert(remote_name_has_scheme(cases[i][0]));
		cr_assert_str_eq(parts_of(cases[i][0]), cases[i][1]);
	}
	cr_assert_not(remote_name_has_scheme("org/m:Q8_0"));
	cr_assert_not(remote_name_has_scheme("/models/a://b"));
}

Test(name, a_bad_one_is_explained_without_its_secrets)
{
	static const char *const cases[][2] = {
		{"hf://m", "hf://ORG/REPO"},
		{"hf://org/..", "hf://ORG/REPO"},
		{"hf://org/m@..", "nothing valid follows"},
		{"hf://org/m:", "nothing valid follows"},
		{"hf://org/m/a.gguf:Q8_0", "not both"},
		{"hf://org/m\n/a", "control character"},
		{"https://huggingface.co/org/m/discussions/1", "is no model"},
		{"s3:///key", "s3://BUCKET/KEY"},
		{"https://me:secret@host/a.gguf", "password"},
		{"https://host/a b.gguf?secret", "%20"},
		{"https://host/dir/?secret", "one file"},
		{"https://host/a.gguf?secret#sha256=12", "64 hexadecimal"},
		{"ftp://me:secret@host/a.gguf", "not ftp://"},
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		const char *message = parts_of(cases[i][0]);

		assert_mentions(message, cases[i][1]);
		cr_assert_null(strstr(message, "secret"));
	}
}

Test(name, a_listed_path_stays_inside_its_directory)
{
	static const char *const bad[] = {"",    "/a",   "a/",   "..",  "a/../b",
	                                  "./a", "a//b", "a\\b", "a\n", "a/.."};
	char long_name[300];

	for (size_t i = 0; i < COUNT_OF(bad); i++)
		cr_assert_not(remote_path_is_plain(bad[i]), "%s", bad[i]);
	snprintf(long_name, sizeof(long_name), "%0256d", 0);
	cr_assert_not(remote_path_is_plain(long_name));
	cr_assert(remote_path_is_plain(long_name + 1));
	cr_assert(remote_path_is_plain("..a/模型 1/.b"));
}
