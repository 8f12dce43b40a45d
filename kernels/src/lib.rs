//! malod.
#![no_std]
