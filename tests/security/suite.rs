//! One server cheats, or looks at all that it receives.

mod leak;
mod masks;
mod recording;
mod scene;
mod tamper;
