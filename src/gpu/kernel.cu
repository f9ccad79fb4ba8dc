#include "gpu/kernel.h"

#define WARP 32

/* A thread block takes one piece. pieces and shares are in host memory, so each is touched once. */
static __global__ void __launch_bounds__(PIECE_LANES)
	copy_pieces(const crc_tables *tables, const gpu_piece *pieces, uint32_t *shares)
{
	__shared__ crc_steps steps;
	__shared__ gpu_piece own;
	__shared__ uint32_t warp_shares[PIECE_LANES / WARP];
	const int lane = threadIdx.x;

	if (lane < sizeof(own) / sizeof(uint64_t))
		((uint64_t *)&own)[lane] = ((const uint64_t *)&pieces[blockIdx.x])[lane];
	for (int i = lane; i < sizeof(steps) / sizeof(uint32_t); i += PIECE_LANES)
		((uint32_t *)&steps)[i] = ((const uint32_t *)&tables->steps)[i];
	__syncthreads();

	const gpu_piece work = own;
	uint32_t share = __reduce_xor_sync(~0U, copy_lane(tables, &steps, &work, lane));

	if (lane % WARP == 0)
		warp_shares[lane / WARP] = share;
	__syncthreads();
	if (lane > 0)
		return;
	for (int warp = 1; warp < PIECE_LANES / WARP; warp++)
		share ^= warp_shares[warp];
	shares[blockIdx.x] = crc_shift(tables, share, work.after);
}

extern "C" const void *kernel_address(void)
{
	return (const void *)copy_pieces;
}
