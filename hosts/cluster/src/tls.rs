//! TLS 1.3 in which a certificate counts for nothing but the key in it.

use crate::{Identity, PublicKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, PeerIncompatible, ServerConfig,
    SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, aws_lc_rs, ring, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        NoServerSessionStorage, ParsedCertificate,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::SingleCertAndKey,
    version::TLS13,
};
use std::{
    fmt,
    sync::{Arc, LazyLock},
};

/// What precedes the point in the DER form of a P-256 public key.
const P256_PREFIX: &[u8] =
    b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    // Only aws-lc has post-quantum key exchange, and only ring has vector AES-GCM for processors without AVX-512.
    let cipher_suites = vec![ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
    CryptoProvider { cipher_suites, ..aws_lc_rs::default_provider() }.into()
});

/// For calling the holder of `server`.
pub fn client(identity: &Identity, server: PublicKey) -> Arc<ClientConfig> {
    let mut config = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&TLS13])
        .expect("the cipher suite is one of TLS 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Pins(Box::new(move |key| *key == server))))
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.certified.clone())));
    config.resumption = Resumption::disabled();
    config.into()
}

/// For answering the keys that `known` accepts. Nothing is resumed, so it is asked at every connection.
pub fn server(identity: &Identity, known: impl Fn(&PublicKey) -> bool + Send + Sync + 'static) -> Arc<ServerConfig> {
    let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&TLS13])
        .expect("the cipher suite is one of TLS 1.3")
        .with_client_cert_verifier(Arc::new(Pins(Box::new(known))))
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.certified.clone())));
    (config.send_tls13_tickets, config.session_storage) = (0, Arc::new(NoServerSessionStorage {}));
    config.into()
}

/// The P-256 key in a certificate.
pub fn key_of(certificate: &CertificateDer) -> Option<PublicKey> {
    let info = ParsedCertificate::try_from(certificate).ok()?.subject_public_key_info();
    Some(PublicKey(info.strip_prefix(P256_PREFIX)?.try_into().ok()?))
}

struct Pins(Box<dyn Fn(&PublicKey) -> bool + Send + Sync>);

impl Pins {
    fn check(&self, certificate: &CertificateDer) -> Result<(), Error> {
        let pinned = key_of(certificate).filter(&self.0);
        pinned.map(drop).ok_or(CertificateError::ApplicationVerificationFailure.into())
    }
}

impl fmt::Debug for Pins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Pins")
    }
}

/// The methods that both kinds of verifier have: they check that the peer holds its certificate's key.
macro_rules! signature_methods {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signature, &PROVIDER.signature_verification_algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ECDSA_NISTP256_SHA256]
        }
    };
}

impl ServerCertVerifier for Pins {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(certificate).map(|()| ServerCertVerified::assertion())
    }

    signature_methods!();
}

impl ClientCertVerifier for Pins {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(certificate).map(|()| ClientCertVerified::assertion())
    }

    signature_methods!();
}
