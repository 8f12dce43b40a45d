//! Restarts the board when the processor hangs, or when the gateway stops making progress.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use embassy_stm32::{Peri, peripherals::IWDG1, wdg::IndependentWatchdog};
use embassy_time::Timer;

/// Seconds that the gateway may spend on one step, such as connecting to four slow servers.
const STEP: u32 = 300;
static SECONDS_LEFT: AtomicU32 = AtomicU32::new(STEP);

/// Notes progress, and gives the gateway another step and `interval` milliseconds.
pub fn allow(interval: u32) {
    SECONDS_LEFT.store(STEP + interval / 1000, Relaxed);
}

/// Feeds the watchdog until the gateway's time is up.
pub async fn feed(timer: Peri<'_, IWDG1>) {
    let mut watchdog = IndependentWatchdog::new(timer, 20_000_000);
    watchdog.unleash();
    while SECONDS_LEFT.fetch_sub(1, Relaxed) > 0 {
        watchdog.pet();
        Timer::after_secs(1).await;
    }
}
