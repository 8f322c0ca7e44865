//! The SIMD operations of the scan that the compiler does not auto-vectorize.

use bytemuck::{Pod, Zeroable};

/// The number of 16-bit lanes in a portable register.
const LANE_COUNT: usize = 16;

pub trait SimdBackend: Copy {
    type Register: Pod;

    /// Broadcasts `pair` to all 32-bit lanes of a register.
    fn splat_pair(self, pair: [u16; 2]) -> Self::Register;

    /// Adds the upper 16 bits of the unsigned products `a * b` to `sums`.
    fn multiply_high_add(
        self,
        sums: Self::Register,
        a: Self::Register,
        b: Self::Register,
    ) -> Self::Register;

    /// Adds to each lane of `sums` its two products of an `unsigned` and a `signed` byte. Their sum
    /// must fit in 16 bits.
    fn multiply_bytes_add(
        self,
        sums: Self::Register,
        unsigned: Self::Register,
        signed: Self::Register,
    ) -> Self::Register;

    fn has_lane_above(self, block: &SimdBlock, threshold: i16) -> bool;

    /// Returns a bitmask of the lanes of `block` that exceed `threshold`.
    fn compute_mask_above(self, block: &SimdBlock, threshold: i16) -> u64;
}

/// The fallback implementation, for any CPU architecture.
#[derive(Clone, Copy)]
pub struct PortableBackend;

impl SimdBackend for PortableBackend {
    type Register = [u16; LANE_COUNT];

    #[inline(always)]
    fn splat_pair(self, pair: [u16; 2]) -> [u16; LANE_COUNT] {
        bytemuck::cast([pair; LANE_COUNT / 2])
    }

    #[inline(always)]
    fn multiply_high_add(
        self,
        mut sums: [u16; LANE_COUNT],
        a: [u16; LANE_COUNT],
        b: [u16; LANE_COUNT],
    ) -> [u16; LANE_COUNT] {
        for lane in 0..LANE_COUNT {
            sums[lane] =
                sums[lane].wrapping_add(((u32::from(a[lane]) * u32::from(b[lane])) >> 16) as u16);
        }
        sums
    }

    #[inline(always)]
    fn multiply_bytes_add(
        self,
        mut sums: [u16; LANE_COUNT],
        unsigned: [u16; LANE_COUNT],
        signed: [u16; LANE_COUNT],
    ) -> [u16; LANE_COUNT] {
        for lane in 0..LANE_COUNT {
            let (a, b) = (unsigned[lane], signed[lane].cast_signed());
            let low = (a & 0xff).wrapping_mul((b << 8 >> 8).cast_unsigned());
            let high = (a >> 8).wrapping_mul((b >> 8).cast_unsigned());
            sums[lane] = sums[lane].wrapping_add(low).wrapping_add(high);
        }
        sums
    }

    #[inline(always)]
    fn has_lane_above(self, block: &SimdBlock, threshold: i16) -> bool {
        block.0.into_iter().fold(threshold, i16::max) > threshold
    }

    #[inline(always)]
    fn compute_mask_above(self, block: &SimdBlock, threshold: i16) -> u64 {
        block
            .0
            .iter()
            .enumerate()
            .fold(0, |bits, (lane, &value)| bits | u64::from(value > threshold) << lane)
    }
}

/// The number of points per block: two AVX-512 registers of 16-bit values.
pub const BLOCK_SIZE: usize = 64;

/// One 16-bit value for each of [`BLOCK_SIZE`] points, aligned for any SIMD width.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct SimdBlock(pub [i16; BLOCK_SIZE]);
