//! The detector module.
