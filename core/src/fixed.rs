//! Fixed point: the real number x is the integer round(x * 2^16), in two's complement modulo 2^64.

/// Fraction bits of every value, unless an operation says otherwise.
pub const FRACTION: u32 = 16;

/// The number one.
pub const ONE: u64 = 1 << FRACTION;

/// The nearest fixed-point number.
pub fn encode(value: f64) -> u64 {
    encode_with(value, FRACTION)
}

/// The nearest number with `fraction` fraction bits.
pub fn encode_with(value: f64, fraction: u32) -> u64 {
    (value * (1u64 << fraction) as f64 + 0.5f64.copysign(value)) as i64 as u64
}

/// The real number that `word` stands for.
pub fn decode(word: u64) -> f64 {
    word as i64 as f64 / ONE as f64
}
