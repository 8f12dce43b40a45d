//! The ops module.
