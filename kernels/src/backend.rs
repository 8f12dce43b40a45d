//! The one place where an instruction set is chosen.

use crate::gemm::Product;
use crate::vector::{Portable, Vector};

/// The widest ring in which a CPU with AVX-512 IFMA multiplies faster.
pub const FAST_RING: u32 = 52;

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backend(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    Portable,
}

/// Work that is generic over the vector. `run` and all it calls must be `#[inline(always)]`, so that they are compiled
/// with the back end's instructions.
pub(crate) trait Kernel {
    type Output;

    /// # Safety
    /// The CPU has `V`'s instructions.
    unsafe fn run<V: Vector>(self) -> Self::Output;
}

impl Backend {
    /// Every back end that runs here, fastest first.
    #[inline]
    pub fn available() -> impl Iterator<Item = Self> {
        let kinds = [
            #[cfg(target_arch = "x86_64")]
            x86::has_avx512().then_some(Kind::Avx512),
            #[cfg(target_arch = "x86_64")]
            x86::has_avx2().then_some(Kind::Avx2),
            Some(Kind::Portable),
        ];
        kinds.into_iter().flatten().map(Self)
    }

    /// The back end that the kernels use.
    #[inline]
    pub fn best() -> Self {
        #[cfg(test)]
        if let Some(backend) = crate::tests::BACKEND.get() {
            return backend;
        }
        Self::available().next().unwrap_or(Self(Kind::Portable))
    }

    /// The instruction set's usual name.
    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => "AVX2",
            Kind::Portable => "portable",
        }
    }

    /// Runs a product that matters only modulo 2^ring. Its higher bits may differ from one back end to another.
    #[inline]
    pub(crate) fn multiply(self, product: Product, ring: u32) {
        #[cfg(target_arch = "x86_64")]
        if self.0 == Kind::Avx512 && ring <= FAST_RING && x86::has_ifma() {
            // SAFETY: these instructions were detected.
            return unsafe { x86::run_ifma(product) };
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = ring;
        self.run(product);
    }

    #[inline]
    pub(crate) fn run<K: Kernel>(self, kernel: K) -> K::Output {
        // SAFETY: a `Backend` is only made for instructions that were detected.
        unsafe {
            match self.0 {
                #[cfg(target_arch = "x86_64")]
                Kind::Avx512 => x86::run_avx512(kernel),
                #[cfg(target_arch = "x86_64")]
                Kind::Avx2 => x86::run_avx2(kernel),
                Kind::Portable => kernel.run::<Portable>(),
            }
        }
    }
}

/// Runs an `#[inline(always)]` closure with the best instructions, leaving its loops for the compiler to vectorise.
#[inline]
pub(crate) fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    struct Plain<F>(F);
    impl<T, F: FnOnce() -> T> Kernel for Plain<F> {
        type Output = T;

        #[inline(always)]
        unsafe fn run<V: Vector>(self) -> T {
            self.0()
        }
    }
    Backend::best().run(Plain(work))
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::Kernel;
    use crate::vector::{Avx2, Avx512};

    cpufeatures::new!(avx512, "avx2", "avx512f", "avx512dq", "avx512bw", "avx512vl");
    cpufeatures::new!(avx2, "avx2");
    cpufeatures::new!(ifma, "avx512ifma");
    pub use {avx2::get as has_avx2, avx512::get as has_avx512, ifma::get as has_ifma};

    #[target_feature(enable = "avx2,avx512f,avx512dq,avx512bw,avx512vl,avx512ifma")]
    pub unsafe fn run_ifma<K: Kernel>(kernel: K) -> K::Output {
        // SAFETY: the caller has detected these features.
        unsafe { kernel.run::<Avx512<true>>() }
    }

    #[target_feature(enable = "avx2,avx512f,avx512dq,avx512bw,avx512vl")]
    pub unsafe fn run_avx512<K: Kernel>(kernel: K) -> K::Output {
        // SAFETY: the caller has detected these features.
        unsafe { kernel.run::<Avx512<false>>() }
    }

    #[target_feature(enable = "avx2")]
    pub unsafe fn run_avx2<K: Kernel>(kernel: K) -> K::Output {
        // SAFETY: the caller has detected this feature.
        unsafe { kernel.run::<Avx2>() }
    }
}
