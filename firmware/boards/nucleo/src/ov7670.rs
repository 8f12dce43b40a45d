//! OmniVision's OV7670, set to 320x240 RGB565 with automatic exposure and white balance.
//!
//! The values for size and window are those of Adafruit's driver, and the rest those of Linux's.

use embassy_stm32::{
    dcmi::{Config, HSyncDataInvalidLevel, PixelClockPolarity, VSyncDataInvalidLevel},
    i2c::{Error, I2c, Master},
    mode::Blocking,
};
use embassy_time::Timer;
use malod_gateway::Fault;

pub const HEIGHT: usize = 240;
pub const WIDTH: usize = 320;

const ADDRESS: u8 = 0x21;
/// The register PID, and what it holds.
const PRODUCT: [u8; 2] = [0x0a, 0x76];
const RESET: [u8; 2] = [0x12, 0x80];

/// Registers and their values, in order.
const SETUP: &[[u8; 2]] = &[
    [0x12, 0x04], // COM7: RGB
    [0x8c, 0x00], // RGB444: off
    [0x40, 0xd0], // COM15: RGB565, full range
    [0x3a, 0x04], // TSLB: keep the window as set below
    [0x0c, 0x04], // COM3: downsample
    [0x3e, 0x19], // COM14: scale by hand, and halve the pixel clock
    [0x70, 0x20], // SCALING_XSC: no zoom
    [0x71, 0x20], // SCALING_YSC: no zoom
    [0x72, 0x11], // SCALING_DCWCTR: by two, both ways
    [0x73, 0xf1], // SCALING_PCLK_DIV: by two
    [0xa2, 0x02], // SCALING_PCLK_DELAY
    [0x17, 0x15], // HSTART: column 174
    [0x18, 0x03], // HSTOP: 640 later, modulo 784
    [0x32, 0x36], // HREF: the low bits of those two
    [0x19, 0x02], // VSTART: row 10
    [0x1a, 0x7a], // VSTOP: row 490
    [0x03, 0x0a], // VREF: the low bits of those two
    [0x4f, 0xb3], // MTX1 to MTX6: the colour matrix for RGB
    [0x50, 0xb3],
    [0x51, 0x00],
    [0x52, 0x3d],
    [0x53, 0xa7],
    [0x54, 0xe4],
    [0x58, 0x9e], // MTXS: its signs
    [0xb0, 0x84], // Reserved; part of the maker's set-up
    [0x3d, 0xc0], // COM13: gamma, automatic saturation
    [0x14, 0x38], // COM9: gain up to 16
    [0x13, 0xe7], // COM8: automatic gain, exposure and white balance
    [0x11, 0x01], // CLKRC: half of XCLK
];

/// Checks that the sensor is there and sets it up. XCLK must be running.
pub async fn start(mut bus: I2c<'_, Blocking, Master>) -> Result<(), Fault> {
    let set_up = async {
        Timer::after_millis(300).await;
        bus.blocking_write(ADDRESS, &RESET)?;
        Timer::after_millis(10).await;
        // The sensor's bus has no repeated start, so a read is two transfers.
        let mut product = [0];
        bus.blocking_write(ADDRESS, &PRODUCT[..1])?;
        bus.blocking_read(ADDRESS, &mut product)?;
        for pair in SETUP {
            Timer::after_millis(1).await;
            bus.blocking_write(ADDRESS, pair)?;
        }
        // Exposure takes some frames to settle.
        Timer::after_secs(1).await;
        Ok::<_, Error>(product[0])
    };
    (set_up.await == Ok(PRODUCT[1])).then_some(()).ok_or(Fault::Sensor)
}

/// VSYNC is high between frames, HREF is low between rows, and data is steady as PCLK rises.
pub fn signals() -> Config {
    let mut config = Config::default();
    config.vsync_level = VSyncDataInvalidLevel::High;
    config.hsync_level = HSyncDataInvalidLevel::Low;
    config.pixclk_polarity = PixelClockPolarity::RisingEdge;
    config
}

/// Widens a pixel, as its two bytes arrived, to 8 bits a colour.
pub fn rgb(bytes: [u8; 2]) -> [u8; 3] {
    let pixel = u16::from_be_bytes(bytes);
    [(11, 31), (5, 63), (0, 31)].map(|(shift, most)| (((pixel >> shift) & most) * 255 / most) as u8)
}
