//! Embassy's clock: the FPGA's counter at 1 MHz tells the time, and SysTick expires timers each millisecond.

use core::{cell::RefCell, task::Waker};
use cortex_m::peripheral::{SYST, syst::SystClkSource};
use critical_section::Mutex;
use embassy_time_driver::Driver;
use embassy_time_queue_utils::Queue;

const SYSTEM_HZ: u32 = 25_000_000;
const COUNTER: *mut u32 = 0x4002_8018 as _;
const PRESCALE: *mut u32 = 0x4002_801c as _;

struct Clock {
    /// The last reading, widened to 64 bits.
    micros: Mutex<RefCell<u64>>,
    timers: Mutex<RefCell<Queue>>,
}

embassy_time_driver::time_driver_impl!(static CLOCK: Clock = Clock {
    micros: Mutex::new(RefCell::new(0)),
    timers: Mutex::new(RefCell::new(Queue::new())),
});

pub fn start(mut systick: SYST) {
    // SAFETY: these are registers of this machine, and only this file uses them.
    unsafe {
        PRESCALE.write_volatile(SYSTEM_HZ / 1_000_000 - 1);
        COUNTER.write_volatile(0);
    }
    systick.set_clock_source(SystClkSource::Core);
    systick.set_reload(SYSTEM_HZ / 1000 - 1);
    systick.clear_current();
    systick.enable_interrupt();
    systick.enable_counter();
}

impl Driver for Clock {
    fn now(&self) -> u64 {
        critical_section::with(|section| {
            let mut micros = self.micros.borrow_ref_mut(section);
            // SAFETY: as in `start`.
            *micros += u64::from(unsafe { COUNTER.read_volatile() }.wrapping_sub(*micros as u32));
            *micros
        })
    }

    fn schedule_wake(&self, at: u64, waker: &Waker) {
        critical_section::with(|section| self.timers.borrow_ref_mut(section).schedule_wake(at, waker));
    }
}

#[cortex_m_rt::exception]
fn SysTick() {
    let now = CLOCK.now();
    critical_section::with(|section| CLOCK.timers.borrow_ref_mut(section).next_expiration(now));
}
