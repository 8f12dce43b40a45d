//! malod.
