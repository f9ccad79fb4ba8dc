#include "engine/media.h"

#include <criterion/criterion.h>

#define PIXELS(bytes) image_pixels((const uint8_t *)(bytes), sizeof(bytes) - 1)

Test(media, reads_the_size_of_each_format)
{
	cr_assert_eq(PIXELS("\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\1\0\0\0\0\3"), 256 * 3);
	cr_assert_eq(PIXELS("GIF89a\0\1\3\0"), 256 * 3);
	cr_assert_eq(PIXELS("BM\0\0\0\0\0\0\0\0\0\0\0\0\x28\0\0\0\0\1\0\0\xfd\xff\xff\xff"),
	             256 * 3);
	/* The size inside the first segment is a thumbnail's. */
	cr_assert_eq(PIXELS("\xff\xd8\xff\xe1\0\x0b\xff\xc0\0\0\0\0\1\0\1"
	                    "\xff\xff\xc2\0\x11\x08\0\3\1\0"),
	             256 * 3);
}

Test(media, knows_no_size_of_a_cut_image_or_of_another_format)
{
	cr_assert_eq(PIXELS(""), 0);
	cr_assert_eq(PIXELS("\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\1\0"), 0);
	cr_assert_eq(PIXELS("\xff\xd8\xff\xe1\xff\xff\0\0\0\0\0\0"), 0);
	cr_assert_eq(PIXELS("#EXTM3U\nsegment.ts\nsegment.ts\n"), 0);
}
