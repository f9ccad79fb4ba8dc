/* The one function that kvyard takes from ISA-L, which Debian has only as a shared library. */
#include <isa-l/crc.h>
#include <string.h>

#ifdef __x86_64__
#include <nmmintrin.h>
#define CRC_TARGET "sse4.2"
#define crc_word _mm_crc32_u64
#define crc_byte _mm_crc32_u8
#else
#include <arm_acle.h>
#define CRC_TARGET "+crc"
#define crc_word __crc32cd
#define crc_byte __crc32cb
#endif

__attribute__((target(CRC_TARGET))) unsigned int crc32_iscsi(unsigned char *buffer, int len,
                                                             unsigned int init_crc)
{
	uint64_t crc = init_crc, word;

	for (; len >= (int)sizeof(word); buffer += sizeof(word), len -= (int)sizeof(word)) {
		memcpy(&word, buffer, sizeof(word));
		crc = crc_word(crc, word);
	}
	for (; len > 0; buffer++, len--)
		crc = crc_byte(crc, *buffer);
	return crc;
}
