//! Four `malod serve` processes, and what can befall them.
//!
//! The ignored tests need root, for namespaces of their own. `.ci/checks/cluster` runs them.
#![cfg(target_os = "linux")]

mod cameras;
mod failures;
mod harness;
mod load;
mod models;
mod namespaces;
mod operations;
mod refusals;
mod tiny;
