//! The AVX2 and AVX-512 implementations of [`SimdBackend`].

use std::arch::x86_64::{__m256i, __m512i};

use bytemuck::cast;

use super::simd::{SimdBackend, SimdBlock};

impl SimdBackend for pulp::x86::V3 {
    type Register = __m256i;

    #[inline(always)]
    fn splat_pair(self, pair: [u16; 2]) -> __m256i {
        self.avx._mm256_set1_epi32(cast(pair))
    }

    #[inline(always)]
    fn multiply_high_add(self, sums: __m256i, a: __m256i, b: __m256i) -> __m256i {
        self.avx2._mm256_add_epi16(sums, self.avx2._mm256_mulhi_epu16(a, b))
    }

    #[inline(always)]
    fn multiply_bytes_add(self, sums: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i {
        self.avx2._mm256_add_epi16(sums, self.avx2._mm256_maddubs_epi16(unsigned, signed))
    }

    #[inline(always)]
    fn has_lane_above(self, block: &SimdBlock, threshold: i16) -> bool {
        let (avx2, [a, b, c, d]) = (self.avx2, cast::<_, [__m256i; 4]>(*block));
        let max_values =
            avx2._mm256_max_epi16(avx2._mm256_max_epi16(a, b), avx2._mm256_max_epi16(c, d));
        avx2._mm256_movemask_epi8(avx2._mm256_cmpgt_epi16(max_values, cast([threshold; 16]))) != 0
    }

    #[inline(always)]
    fn compute_mask_above(self, block: &SimdBlock, threshold: i16) -> u64 {
        let (avx2, threshold, mut bits) = (self.avx2, cast([threshold; 16]), 0);
        for (half, [a, b]) in cast::<_, [[__m256i; 2]; 2]>(*block).into_iter().enumerate() {
            let flags = avx2._mm256_packs_epi16(
                avx2._mm256_cmpgt_epi16(a, threshold),
                avx2._mm256_cmpgt_epi16(b, threshold),
            );
            // The pack instruction interleaves the 128-bit halves of its operands, so restore the
            // lane order.
            let flags = avx2._mm256_permute4x64_epi64::<0b11_01_10_00>(flags);
            bits |= u64::from(avx2._mm256_movemask_epi8(flags).cast_unsigned()) << (32 * half);
        }
        bits
    }
}

impl SimdBackend for pulp::x86::V4 {
    type Register = __m512i;

    #[inline(always)]
    fn splat_pair(self, pair: [u16; 2]) -> __m512i {
        self.avx512f._mm512_set1_epi32(cast(pair))
    }

    #[inline(always)]
    fn multiply_high_add(self, sums: __m512i, a: __m512i, b: __m512i) -> __m512i {
        self.avx512bw._mm512_add_epi16(sums, self.avx512bw._mm512_mulhi_epu16(a, b))
    }

    #[inline(always)]
    fn multiply_bytes_add(self, sums: __m512i, unsigned: __m512i, signed: __m512i) -> __m512i {
        self.avx512bw._mm512_add_epi16(sums, self.avx512bw._mm512_maddubs_epi16(unsigned, signed))
    }

    #[inline(always)]
    fn has_lane_above(self, block: &SimdBlock, threshold: i16) -> bool {
        self.compute_mask_above(block, threshold) != 0
    }

    #[inline(always)]
    fn compute_mask_above(self, block: &SimdBlock, threshold: i16) -> u64 {
        let ([low, high], threshold) = (cast::<_, [__m512i; 2]>(*block), cast([threshold; 32]));
        u64::from(self.avx512bw._mm512_cmpgt_epi16_mask(low, threshold))
            | u64::from(self.avx512bw._mm512_cmpgt_epi16_mask(high, threshold)) << 32
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::{cast_slice, cast_slice_mut};
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::models::neighbors::simd::PortableBackend;

    /// Returns the results of every `simd` operation on a fixed sequence of random blocks.
    fn run_operations<I: SimdBackend>(simd: I) -> Vec<([i16; 64], bool, u64)> {
        let mut rng = rand_xoshiro::SplitMix64::seed_from_u64(1);
        let run_trial = |_| {
            let [mut sums, a] = [(); 2].map(|()| SimdBlock(std::array::from_fn(|_| rng.r#gen())));
            let weights = simd.splat_pair(rng.r#gen());
            let signed = simd.splat_pair(cast([(); 4].map(|()| rng.gen_range(-64..64_i8))));
            for (sum, &a) in cast_slice_mut(&mut sums.0).iter_mut().zip(cast_slice(&a.0)) {
                *sum = simd.multiply_high_add(*sum, weights, a);
                *sum = simd.multiply_bytes_add(*sum, a, signed);
            }
            let threshold = rng.gen_range(28_000..i16::MAX);
            (sums.0, simd.has_lane_above(&a, threshold), simd.compute_mask_above(&a, threshold))
        };
        (0..1000).map(run_trial).collect()
    }

    #[test]
    fn x86_backends_match_portable_backend() {
        let actual = [
            pulp::x86::V3::try_new().map(run_operations),
            pulp::x86::V4::try_new().map(run_operations),
        ];
        assert!(
            actual.into_iter().flatten().all(|actual| actual == run_operations(PortableBackend))
        );
    }
}
