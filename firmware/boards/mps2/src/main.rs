//! The camera on QEMU's `mps2-an386`. Frames and entropy come from the host, by semihosting.
#![no_std]
#![no_main]

mod camera;
mod clock;
mod ethernet;

use malod_gateway::{Counts, Fault};
use semihosting::{println, process::exit};

#[embassy_executor::main]
async fn main(_spawner: embassy_executor::Spawner) {
    clock::start(cortex_m::Peripherals::take().unwrap().SYST);
    match run().await {
        Ok(Counts { sent, dropped }) => println!("{sent} frames sent, {dropped} dropped"),
        Err(fault) => {
            println!("error: {fault}");
            exit(1)
        }
    }
    exit(0)
}

async fn run() -> Result<Counts, Fault> {
    let settings = &malod_device::settings()?;
    malod_device::run(settings, ethernet::Lan9118::start(), &mut camera::Files::open(settings)?).await
}
