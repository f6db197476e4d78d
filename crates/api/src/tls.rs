//! TLS for the listener and the client, from a CA, a certificate and a key, in that order.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, RootCertStore,
    ServerConfig, SignatureScheme,
};
use spanfeed_core::{Error, Result};
use webpki::{EndEntityCert, KeyUsage, VerifiedPath};
use yasna::models::TaggedDerValue;

use crate::access::Admission;
use crate::reload::File;

const COMMON_NAME: [u64; 4] = [2, 5, 4, 3];
const VERSIONS: &str = "ring has ciphers for the default versions";

pub(crate) fn server(files: &[File], admission: &Admission) -> Result<Arc<ServerConfig>> {
    let [ca, cert, key] = files else {
        return Err(Error::invalid("a server with a CA needs a certificate and a key too"));
    };
    let roots = Arc::new(roots(ca)?);
    let identity = identity(cert, key)?;
    let builder = ServerConfig::builder_with_provider(crypto());
    let builder = builder.with_safe_default_protocol_versions().expect(VERSIONS);
    let allowed_names = &admission.allowed_names;
    let chains = || {
        let chains = WebPkiClientVerifier::builder_with_provider(roots.clone(), crypto()).build();
        chains.map_err(|error| ca.error(format_args!("cannot be used: {error}")))
    };
    let builder = if !admission.asks_for_certificate() {
        builder.with_no_client_auth()
    } else if allowed_names.is_empty() {
        builder.with_client_cert_verifier(chains()?)
    } else {
        // Nodes forward requests to one another, and as a rule they share a name.
        let own = EndEntityCert::try_from(&identity.cert[0]).ok();
        let own = own.and_then(|own| common_name(own.subject()));
        builder.with_client_cert_verifier(Arc::new(AllowedNames {
            chains: chains()?,
            names: allowed_names.iter().cloned().chain(own).collect(),
            roots,
        }))
    };
    Ok(Arc::new(builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))))
}

/// With no files it trusts nobody.
pub(crate) fn client(files: &[File]) -> Result<ClientConfig> {
    let roots = files.first().map_or(Ok(RootCertStore::empty()), roots)?;
    let builder = ClientConfig::builder_with_provider(crypto());
    let builder = builder.with_safe_default_protocol_versions().expect(VERSIONS);
    let builder = builder.with_root_certificates(roots);
    Ok(match files {
        [_, cert, key] => builder
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity(cert, key)?))),
        _ => builder.with_no_client_auth(),
    })
}

/// Admits a client if some certificate on a path from it to a CA has one of the names.
#[derive(Debug)]
struct AllowedNames {
    chains: Arc<dyn ClientCertVerifier>,
    roots: Arc<RootCertStore>,
    names: Vec<String>,
}

impl ClientCertVerifier for AllowedNames {
    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let verified = self.chains.verify_client_cert(leaf, others, now)?;
        // A client can send along any certificate at all, so only those on the path count.
        let is_named = |path: &VerifiedPath<'_>| {
            let between = path.intermediate_certificates().map(|cert| cert.subject());
            let ends = [path.end_entity().subject(), path.anchor().subject.as_ref()];
            let mut names = between.chain(ends).filter_map(common_name);
            let found = names.any(|name| self.names.contains(&name));
            if found { Ok(()) } else { Err(webpki::Error::UnknownIssuer) }
        };
        let algorithms = crypto().signature_verification_algorithms.all;
        let roots = &self.roots.roots;
        let usage = KeyUsage::client_auth();
        let leaf = EndEntityCert::try_from(leaf).map_err(|_| CertificateError::BadEncoding)?;
        if leaf
            .verify_for_usage(algorithms, roots, others, now, usage, None, Some(&is_named))
            .is_err()
        {
            let name = common_name(leaf.subject()).unwrap_or_default();
            tracing::warn!("refused a client: its common name {name:?} is not in cert-allowed-cn");
            return Err(CertificateError::ApplicationVerificationFailure.into());
        }
        Ok(verified)
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.chains.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, cert, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, cert, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

/// The last common name in the contents of an X.509 subject.
pub(crate) fn common_name(subject: &[u8]) -> Option<String> {
    let tag = yasna::tags::TAG_SEQUENCE;
    let constructed = yasna::PCBit::Constructed;
    let subject = TaggedDerValue::from_tag_pc_and_bytes(tag, constructed, subject.to_vec());
    let subject = yasna::construct_der(|writer| writer.write_tagged_der(&subject));
    let mut name = None;
    let mut attribute = |fields: &mut yasna::BERReaderSeq| {
        let kind = fields.next().read_oid()?;
        let value = fields.next().read_tagged_der()?;
        if *kind.components() == COMMON_NAME {
            name = String::from_utf8(value.value().to_vec()).ok();
        }
        Ok(())
    };
    let parsed = yasna::parse_ber(&subject, |reader| {
        reader.read_sequence_of(|set| set.read_set_of(|pair| pair.read_sequence(&mut attribute)))
    });
    parsed.ok().and(name)
}

fn roots(ca: &File) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(ca)? {
        let added = roots.add(certificate);
        added.map_err(|error| ca.error(format_args!("holds a bad certificate: {error}")))?;
    }
    Ok(roots)
}

fn identity(cert: &File, key: &File) -> Result<CertifiedKey> {
    let secret = PrivateKeyDer::from_pem_slice(&key.text)
        .map_err(|_| key.error("holds no unencrypted PEM private key"))?;
    CertifiedKey::from_der(certificates(cert)?, secret, &crypto())
        .map_err(|error| key.error(format_args!("does not fit the certificate: {error}")))
}

fn certificates(file: &File) -> Result<Vec<CertificateDer<'static>>> {
    let chain = CertificateDer::pem_slice_iter(&file.text).collect::<Result<Vec<_>, _>>();
    chain.ok().filter(|all| !all.is_empty()).ok_or_else(|| file.error("holds no PEM certificate"))
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but needs only a C compiler")]
fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
