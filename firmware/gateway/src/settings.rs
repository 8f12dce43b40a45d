//! The block that makes one firmware image into one particular camera.

use crate::Fault;
use bytemuck::{Pod, Zeroable, bytes_of, try_pod_read_unaligned};
use crc::{CRC_32_ISCSI, Crc, NoTable};
use malod_core::frame::{Name, Order};

/// Begins the block. The last two bytes are its version.
const MAGIC: [u8; 8] = *b"malodc01";

/// Where a server is, and how to know it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Endpoint {
    /// A host name or an IPv4 address.
    pub host: Name,
    /// The x and y of its P-256 public key.
    pub key: [u8; 64],
    /// Its TCP port.
    pub port: u16,
}

/// A camera's settings, as they lie in flash. They include its secret key.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    magic: [u8; 8],
    /// What to ask of the servers.
    pub order: Order,
    /// Servers 0 to 3.
    pub servers: [Endpoint; 4],
    /// Milliseconds from one frame to the next.
    pub interval: u32,
    key_len: u32,
    certificate_len: u32,
    key: [u8; 256],
    certificate: [u8; 512],
    /// CRC-32C of all that precedes it.
    checksum: u32,
}

impl Settings {
    /// A block with its checksum; `None` if the key or the certificate is too long.
    pub fn new(order: Order, servers: [Endpoint; 4], interval: u32, key: &[u8], certificate: &[u8]) -> Option<Self> {
        let mut block = Self { magic: MAGIC, order, servers, interval, ..Self::zeroed() };
        block.key.get_mut(..key.len())?.copy_from_slice(key);
        block.certificate.get_mut(..certificate.len())?.copy_from_slice(certificate);
        (block.key_len, block.certificate_len) = (key.len() as u32, certificate.len() as u32);
        block.checksum = block.checksum();
        Some(block)
    }

    /// Checks and copies a block.
    pub fn read(bytes: &[u8]) -> Result<Self, Fault> {
        if bytes.starts_with(&MAGIC[..6]) && !bytes.starts_with(&MAGIC) {
            return Err(Fault::OtherVersion);
        }
        let block = try_pod_read_unaligned::<Self>(bytes).ok();
        block.filter(|block| block.magic == MAGIC && block.checksum == block.checksum()).ok_or(Fault::Unprovisioned)
    }

    /// The camera's secret key, as PKCS #8.
    pub fn key(&self) -> &[u8] {
        self.key.get(..self.key_len as usize).unwrap_or_default()
    }

    /// The camera's X.509 certificate.
    pub fn certificate(&self) -> &[u8] {
        self.certificate.get(..self.certificate_len as usize).unwrap_or_default()
    }

    fn checksum(&self) -> u32 {
        Crc::<u32, NoTable>::new(&CRC_32_ISCSI).checksum(&bytes_of(self)[..core::mem::offset_of!(Self, checksum)])
    }
}
