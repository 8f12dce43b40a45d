//! Downloading files, and keeping them.

use anyhow::Result;
use sha2::{Digest, Sha256};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, RequestBuilder, typestate::WithoutBody};

/// Several times the size of any published checkpoint that can be imported.
const MAX_BYTES: u64 = 1 << 30;

/// Told the bytes downloaded so far, and the total if the server gave one.
pub type Progress<'a> = &'a mut dyn FnMut(u64, Option<u64>);

/// A client that uses the system's certificates and proxy.
pub fn agent() -> Agent {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let seconds = |count| Some(Duration::from_secs(count));
    Agent::config_builder().tls_config(tls).timeout_connect(seconds(20)).timeout_global(seconds(3600)).build().into()
}

/// The body of the response.
pub fn download(request: RequestBuilder<WithoutBody>, progress: Progress) -> Result<Vec<u8>> {
    let body = request.call()?.into_body();
    let total = body.content_length();
    let mut reader = body.into_with_config().limit(MAX_BYTES).reader();
    let mut bytes = Vec::new();
    while reader.by_ref().take(1 << 18).read_to_end(&mut bytes)? > 0 {
        progress(bytes.len() as u64, total);
    }
    Ok(bytes)
}

/// The SHA-256 hash, in hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Writes a file whole or not at all, and the folders above it.
pub fn store(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut partial = tempfile::NamedTempFile::new_in(folder)?;
    partial.write_all(bytes)?;
    partial.persist(path).map(drop).map_err(io::Error::from)
}
