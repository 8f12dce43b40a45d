//! The twin module.
