//! Vector kernels, written once and compiled for AVX-512, AVX2, NEON and plain scalars. The best is chosen at run time.
//!
//! Every slice here has a length that is a multiple of [`LANES`].

pub use pulp::Simd;

pub const LANES: usize = 16;

/// Defines a function whose body is compiled for each instruction set, with `$simd` as the one in use. Whatever the
/// body calls in its inner loops must be `#[inline(always)]`, or it is compiled for none.
macro_rules! kernel {
    ($(#[$doc:meta])* $vis:vis fn $name:ident<$life:lifetime>($simd:ident, $($argument:ident: $type:ty),* $(,)?) -> $output:ty $body:block) => {
        $(#[$doc])*
        $vis fn $name<$life>($($argument: $type),*) -> $output {
            struct Call<$life>($($type),*);
            impl<$life> pulp::WithSimd for Call<$life> {
                type Output = $output;
                #[inline(always)]
                fn with_simd<S: pulp::Simd>(self, $simd: S) -> $output {
                    let Call($($argument),*) = self;
                    $body
                }
            }
            pulp::Arch::new().dispatch(Call($($argument),*))
        }
    };
}
pub(crate) use kernel;

#[inline(always)]
pub fn dot<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    dots(simd, a, [b])[0]
}

/// The dot product of `a` with each of several rows, which keeps the multipliers busy.
#[inline(always)]
pub fn dots<S: Simd, const N: usize>(simd: S, a: &[f32], rows: [&[f32]; N]) -> [f32; N] {
    let a = S::as_simd_f32s(a).0;
    let mut sums = [simd.splat_f32s(0.0); N];
    let mut vectors = [a; N];
    for n in 0..N {
        vectors[n] = &S::as_simd_f32s(rows[n]).0[..a.len()];
    }
    for (position, &a) in a.iter().enumerate() {
        for n in 0..N {
            sums[n] = simd.mul_add_e_f32s(a, vectors[n][position], sums[n]);
        }
    }
    let mut results = [0.0; N];
    for n in 0..N {
        results[n] = simd.reduce_sum_f32s(sums[n]);
    }
    results
}

/// `sum += weight * row`.
#[inline(always)]
pub fn add<S: Simd>(simd: S, sum: &mut [f32], weight: f32, row: &[f32]) {
    add_all(simd, sum, [weight], [row]);
}

#[inline(always)]
pub fn add_all<S: Simd, const N: usize>(simd: S, sum: &mut [f32], weights: [f32; N], rows: [&[f32]; N]) {
    let sum = S::as_mut_simd_f32s(sum).0;
    let (mut splats, mut vectors) = ([simd.splat_f32s(0.0); N], [&[][..]; N]);
    for n in 0..N {
        (splats[n], vectors[n]) = (simd.splat_f32s(weights[n]), &S::as_simd_f32s(rows[n]).0[..sum.len()]);
    }
    for (position, sum) in sum.iter_mut().enumerate() {
        for n in 0..N {
            *sum = simd.mul_add_e_f32s(splats[n], vectors[n][position], *sum);
        }
    }
}

/// `row = keep * row + weight * other`.
#[inline(always)]
pub fn blend<S: Simd>(simd: S, row: &mut [f32], keep: f32, weight: f32, other: &[f32]) {
    let (keep, weight) = (simd.splat_f32s(keep), simd.splat_f32s(weight));
    for (row, &other) in S::as_mut_simd_f32s(row).0.iter_mut().zip(S::as_simd_f32s(other).0) {
        *row = simd.mul_add_e_f32s(weight, other, simd.mul_f32s(keep, *row));
    }
}

#[inline(always)]
pub fn maximum<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let mut most = simd.splat_f32s(f32::NEG_INFINITY);
    for &value in S::as_simd_f32s(values).0 {
        most = simd.max_f32s(most, value);
    }
    simd.reduce_max_f32s(most)
}

/// Asks for a row to be brought into the cache.
#[inline(always)]
pub fn prefetch(row: &[f32]) {
    #[cfg(target_arch = "x86_64")]
    if let Some(sse) = pulp::core_arch::x86::Sse::try_new() {
        for line in row.as_chunks::<LANES>().0 {
            sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line.as_ptr().cast());
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = row;
}

pub fn length(vector: &[f32]) -> f32 {
    vector.iter().map(|value| value * value).sum::<f32>().sqrt()
}

/// Scales a vector to a length of one, unless it has none.
pub fn normalise(vector: &mut [f32]) {
    let length = vector.iter().map(|value| f64::from(*value).powi(2)).sum::<f64>().sqrt().max(1e-30);
    vector.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
}

kernel! {
    /// For callers outside a kernel.
    pub fn dot_product<'a>(simd, a: &'a [f32], b: &'a [f32]) -> f32 {
        dot(simd, a, b)
    }
}
