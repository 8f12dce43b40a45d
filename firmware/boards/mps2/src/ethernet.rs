//! As much of the LAN9118 as QEMU's model of it needs.

use core::task::Context;
use cortex_m::{interrupt::InterruptNumber, peripheral::NVIC};
use embassy_net::driver::{Capabilities, Driver, HardwareAddress, LinkState, RxToken, TxToken};
use embassy_sync::waitqueue::AtomicWaker;

/// QEMU's default.
const MAC: [u8; 6] = [0x52, 0x54, 0x00, 0x12, 0x34, 0x56];
const MAX_PACKET: usize = 1514;
static WAKER: AtomicWaker = AtomicWaker::new();

#[derive(Clone, Copy)]
enum Register {
    RxData = 0x00,
    TxData = 0x20,
    RxStatus = 0x40,
    TxStatus = 0x48,
    IrqConfig = 0x54,
    InterruptStatus = 0x58,
    InterruptEnable = 0x5c,
    TxConfig = 0x70,
    RxFifoInfo = 0x7c,
    MacCommand = 0xa4,
    MacData = 0xa8,
}

impl Register {
    fn address(self) -> *mut u32 {
        (0x4020_0000 + self as usize) as _
    }

    fn read(self) -> u32 {
        // SAFETY: this is a register of this machine, and the controller touches no memory.
        unsafe { self.address().read_volatile() }
    }

    fn write(self, value: u32) {
        // SAFETY: as in `read`.
        unsafe { self.address().write_volatile(value) }
    }
}

#[derive(Clone, Copy)]
struct Interrupt;

// SAFETY: 13 is the controller's line on this machine.
unsafe impl InterruptNumber for Interrupt {
    fn number(self) -> u16 {
        13
    }
}

/// No other interrupt is enabled.
#[cortex_m_rt::exception]
unsafe fn DefaultHandler(_: i16) {
    Register::InterruptStatus.write(!0);
    WAKER.wake();
}

pub struct Lan9118;

impl Lan9118 {
    pub fn start() -> Self {
        Register::MacData.write(0x0c); // Transmit and receive,
        Register::MacCommand.write(0x8000_0001); // in the MAC's control register.
        Register::TxConfig.write(0x06); // On, and let statuses overrun.
        Register::IrqConfig.write(0x111); // Enabled, active high, push-pull.
        Register::InterruptEnable.write(1 << 3); // A packet has come.
        // SAFETY: no critical section here relies on masking this line.
        unsafe { NVIC::unmask(Interrupt) };
        Self
    }
}

/// Leave to take or to send one packet.
pub struct Token;

impl Driver for Lan9118 {
    type RxToken<'a> = Token;
    type TxToken<'a> = Token;

    fn receive(&mut self, context: &mut Context) -> Option<(Token, Token)> {
        WAKER.register(context.waker());
        let waiting = (Register::RxFifoInfo.read() >> 16) & 0xff;
        (waiting > 0).then_some((Token, Token))
    }

    /// QEMU sends at once, so there is always room.
    fn transmit(&mut self, _: &mut Context) -> Option<Token> {
        Some(Token)
    }

    fn link_state(&mut self, _: &mut Context) -> LinkState {
        LinkState::Up
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.max_transmission_unit = MAX_PACKET;
        capabilities
    }

    fn hardware_address(&self) -> HardwareAddress {
        HardwareAddress::Ethernet(MAC)
    }
}

impl RxToken for Token {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, take: F) -> R {
        // The length includes a checksum of four bytes. QEMU passes no packet of 2048 or more.
        let (len, mut words) = (((Register::RxStatus.read() >> 16) & 0x3fff) as usize, [[0; 4]; 513]);
        words[..len.div_ceil(4)].fill_with(|| Register::RxData.read().to_le_bytes());
        take(&mut words.as_flattened_mut()[..len - 4])
    }
}

impl TxToken for Token {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        const FIRST_AND_LAST_SEGMENT: u32 = 0x3000;
        let mut words = [[0; 4]; MAX_PACKET.div_ceil(4)];
        let result = fill(&mut words.as_flattened_mut()[..len]);
        Register::TxData.write(FIRST_AND_LAST_SEGMENT | len as u32);
        Register::TxData.write(len as u32);
        words[..len.div_ceil(4)].iter().for_each(|&word| Register::TxData.write(u32::from_le_bytes(word)));
        Register::TxStatus.read();
        result
    }
}
