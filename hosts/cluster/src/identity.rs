//! Keys: one P-256 pair for each party.

use anyhow::{Context, Result, anyhow, ensure};
use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::{crypto::aws_lc_rs::sign::any_ecdsa_type, pki_types::PrivatePkcs8KeyDer, sign::CertifiedKey};
use serde::Deserialize;
use std::{
    fmt, fs,
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
};
use zeroize::Zeroizing;

const SECRET_FILE: &str = "secret.pem";
const PUBLIC_FILE: &str = "public.txt";

/// An uncompressed P-256 point, written as 130 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct PublicKey(pub [u8; 65]);

impl PublicKey {
    /// The short form by which a camera names its viewer.
    pub fn digest(&self) -> [u8; 32] {
        blake3::derive_key("malod viewer", &self.0)
    }
}

impl TryFrom<String> for PublicKey {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut point = [0; 65];
        let valid = hex::decode_to_slice(text, &mut point).is_ok() && point[0] == 4;
        valid.then_some(Self(point)).ok_or("a key is 130 hexadecimal digits, as `malod keygen` prints them")
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

/// A secret key, with the self-signed certificate that TLS needs to carry its public half.
#[derive(Clone)]
pub struct Identity {
    key: PublicKey,
    secret: Zeroizing<Vec<u8>>,
    pub(crate) certified: Arc<CertifiedKey>,
}

impl Identity {
    /// Makes a new key in `folder`, readable by its owner alone. It never replaces one.
    pub fn create(folder: &Path) -> Result<Self> {
        let create = || {
            let pair = Zeroizing::new(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?);
            let (identity, path) = (Self::new(&pair)?, folder.join(SECRET_FILE));
            ensure!(!path.exists(), "it already holds a key");
            fs::create_dir_all(folder)?;
            // Temporary files are private from the start.
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(Zeroizing::new(pair.serialize_pem()).as_bytes())?;
            file.persist_noclobber(path)?.sync_all()?;
            fs::write(folder.join(PUBLIC_FILE), format!("{}\n", identity.key))?;
            Ok(identity)
        };
        create().with_context(|| folder.display().to_string())
    }

    /// Makes a new key that is kept nowhere.
    pub fn generate() -> Result<Self> {
        Self::new(&Zeroizing::new(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?))
    }

    /// Reads the key in `folder`.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(SECRET_FILE);
        let read = || {
            let pair = KeyPair::from_pem(&Zeroizing::new(fs::read_to_string(&path)?));
            Self::new(&Zeroizing::new(pair.map_err(|_| anyhow!("it is not a key from `malod keygen`"))?))
        };
        read().with_context(|| path.display().to_string())
    }

    /// The files of the identity in `folder`.
    pub fn files(folder: &Path) -> [PathBuf; 2] {
        [SECRET_FILE, PUBLIC_FILE].map(|name| folder.join(name))
    }

    /// The half that goes in the cluster file.
    pub fn key(&self) -> PublicKey {
        self.key
    }

    /// The secret key as PKCS #8, and the certificate: what a camera's settings need.
    pub fn export(&self) -> (&[u8], &[u8]) {
        (&self.secret, &self.certified.cert[0])
    }

    fn new(pair: &KeyPair) -> Result<Self> {
        let key = PublicKey(pair.public_key_raw().try_into().ok().context("it is not a P-256 key")?);
        let certificate = CertificateParams::default().self_signed(pair)?.der().clone();
        let signer = any_ecdsa_type(&PrivatePkcs8KeyDer::from(pair.serialized_der()).into())?;
        Ok(Self {
            key,
            secret: pair.serialize_der().into(),
            certified: CertifiedKey::new(vec![certificate], signer).into(),
        })
    }
}
