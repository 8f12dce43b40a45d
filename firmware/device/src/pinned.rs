//! TLS authentication by pinned keys. The server's certificate is not read: only its signature counts.

use embedded_tls::{
    Aes128GcmSha256, Certificate, CertificateRef, CertificateVerifyRef, CryptoProvider, CryptoRngCore, Sha256,
    SignatureScheme, TlsError, TlsVerifier,
};
use malod_gateway::{Endpoint, Settings};
use p256::{
    EncodedPoint,
    ecdsa::{
        DerSignature, Signature, SigningKey, VerifyingKey,
        signature::{DigestVerifier, SignerMut, digest::Digest},
    },
    pkcs8::DecodePrivateKey,
};
use rand_chacha::ChaCha20Rng;

/// Both sides' keys, for one handshake.
pub struct Pinned<'a> {
    rng: &'a mut ChaCha20Rng,
    own_key: SigningKey,
    certificate: &'a [u8],
    server_key: VerifyingKey,
    /// The hash of what the server must sign.
    challenge: Option<Sha256>,
    is_proven: bool,
}

impl<'a> Pinned<'a> {
    /// `None` if either key is malformed.
    pub fn new(settings: &'a Settings, server: &Endpoint, rng: &'a mut ChaCha20Rng) -> Option<Self> {
        let own_key = SigningKey::from_pkcs8_der(settings.key()).ok()?;
        let point = EncodedPoint::from_untagged_bytes(server.key[..].into());
        let server_key = VerifyingKey::from_encoded_point(&point).ok()?;
        Some(Self { rng, own_key, certificate: settings.certificate(), server_key, challenge: None, is_proven: false })
    }

    /// Whether the server has signed this handshake with its pinned key.
    pub fn is_proven(&self) -> bool {
        self.is_proven
    }
}

impl CryptoProvider for Pinned<'_> {
    type CipherSuite = Aes128GcmSha256;
    type Signature = DerSignature;

    fn rng(&mut self) -> impl CryptoRngCore {
        &mut *self.rng
    }

    fn verifier(&mut self) -> Result<&mut impl TlsVerifier<Aes128GcmSha256>, TlsError> {
        Ok(self)
    }

    fn signer(&mut self) -> Result<(impl SignerMut<DerSignature>, SignatureScheme), TlsError> {
        Ok((self.own_key.clone(), SignatureScheme::EcdsaSecp256r1Sha256))
    }

    fn client_cert(&mut self) -> Option<Certificate<impl AsRef<[u8]>>> {
        Some(Certificate::X509(self.certificate))
    }
}

impl TlsVerifier<Aes128GcmSha256> for Pinned<'_> {
    fn set_hostname_verification(&mut self, _: &str) -> Result<(), TlsError> {
        Ok(())
    }

    /// Notes the message of RFC 8446, section 4.4.3.
    fn verify_certificate(&mut self, transcript: &Sha256, _: CertificateRef) -> Result<(), TlsError> {
        let context = Sha256::new().chain_update([b' '; 64]).chain_update(b"TLS 1.3, server CertificateVerify\0");
        self.challenge = Some(context.chain_update(transcript.clone().finalize()));
        Ok(())
    }

    fn verify_signature(&mut self, verify: CertificateVerifyRef) -> Result<(), TlsError> {
        let signed = self.challenge.take().zip(Signature::from_der(verify.signature).ok());
        self.is_proven =
            signed.is_some_and(|(hash, signature)| self.server_key.verify_digest(hash, &signature).is_ok());
        self.is_proven.then_some(()).ok_or(TlsError::InvalidSignature)
    }
}
