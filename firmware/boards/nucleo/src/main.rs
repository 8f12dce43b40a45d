//! The camera on a NUCLEO-H743ZI2 with an OV7670 module. It builds, but has not been tried on hardware.
#![no_std]
#![no_main]
#![forbid(unsafe_code)]

mod camera;
mod ov7670;
mod watchdog;

use defmt::{Display2Format, error};
use defmt_rtt as _;
use embassy_futures::select::select;
use embassy_stm32::{
    Config, bind_interrupts, dcmi, dma,
    eth::{self, Ethernet, PacketQueue},
    i2c::I2c,
    peripherals::{DCMI, DMA1_CH0, RNG},
    rcc::*,
    rng,
    time::mhz,
    uid::uid,
};
use static_cell::StaticCell;

bind_interrupts!(struct Interrupts {
    DCMI => dcmi::InterruptHandler<DCMI>;
    DMA1_STREAM0 => dma::InterruptHandler<DMA1_CH0>;
    ETH => eth::InterruptHandler;
    RNG => rng::InterruptHandler<RNG>;
});

/// 400 MHz from the 8 MHz that the board's ST-LINK supplies, with the dividers of ST's own examples for the board.
fn clocks() -> Config {
    let mut config = Config::default();
    let rcc = &mut config.rcc;
    rcc.hse = Some(Hse { freq: mhz(8), mode: HseMode::Bypass });
    rcc.hsi = Some(HSIPrescaler::DIV1); // 64 MHz, for the sensor.
    rcc.hsi48 = Some(Hsi48Config::default()); // For the random generator.
    let (source, prediv, mul) = (PllSource::HSE, PllPreDiv::DIV4, PllMul::MUL400);
    rcc.pll1 = Some(Pll { source, prediv, mul, fracn: None, divp: Some(PllDiv::DIV2), divq: None, divr: None });
    (rcc.sys, rcc.ahb_pre, rcc.voltage_scale) = (Sysclk::PLL1_P, AHBPrescaler::DIV2, VoltageScale::Scale1);
    [rcc.apb1_pre, rcc.apb2_pre, rcc.apb3_pre, rcc.apb4_pre] = [APBPrescaler::DIV2; 4];
    config
}

/// A locally administered address, folded from the chip's serial number.
fn mac_address() -> [u8; 6] {
    let mut address = [0x02, 0, 0, 0, 0, 0];
    uid().iter().enumerate().for_each(|(index, byte)| address[1 + index % 5] ^= byte);
    address
}

#[embassy_executor::main]
async fn main(_spawner: embassy_executor::Spawner) {
    let p = embassy_stm32::init(clocks());
    // The data cache stays off, so that DMA needs no upkeep.
    cortex_m::Peripherals::take().unwrap().SCB.enable_icache();

    let gateway = async {
        let settings = &malod_device::settings()?;
        static PACKETS: StaticCell<PacketQueue<8, 4>> = StaticCell::new();
        #[rustfmt::skip]
        let ethernet = Ethernet::new(
            PACKETS.init_with(PacketQueue::new), p.ETH, Interrupts,
            p.PA1, p.PA7, // REF_CLK, CRS_DV
            p.PC4, p.PC5, p.PG13, p.PB13, p.PG11, // RXD0, RXD1, TXD0, TXD1, TX_EN
            mac_address(), p.ETH_SMA, p.PA2, p.PC1, // MDIO, MDC
        );

        let mut sixteen_mhz = McoConfig::default();
        sixteen_mhz.prescaler = McoPrescaler::DIV4;
        let _xclk = Mco::new(p.MCO1, p.PA8, Mco1Source::HSI, sixteen_mhz);
        ov7670::start(I2c::new_blocking(p.I2C1, p.PB8, p.PB9, Default::default())).await?;
        #[rustfmt::skip]
        let dcmi = dcmi::Dcmi::new_8bit(
            p.DCMI, p.DMA1_CH0, Interrupts,
            p.PC6, p.PC7, p.PC8, p.PC9, p.PE4, p.PD3, p.PE5, p.PE6, // D0 to D7
            p.PG9, p.PA4, p.PA6, // VSYNC, HREF, PCLK
            ov7670::signals(),
        );

        watchdog::allow(settings.interval);
        let mut camera = camera::Sensor::new(dcmi, rng::Rng::new(p.RNG, Interrupts), settings);
        malod_device::run(settings, ethernet, &mut camera).await
    };
    let gateway = async { gateway.await.inspect_err(|fault| error!("{}", Display2Format(fault))) };
    // When either ends, the watchdog goes unfed and restarts the board.
    select(watchdog::feed(p.IWDG1), gateway).await;
}

/// Waits for the watchdog.
#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    error!("{}", Display2Format(info));
    cortex_m::asm::udf()
}
