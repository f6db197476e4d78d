//! For how long our certificates stay valid.

use std::fs::File;
use std::path::Path;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, civil};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use spanfeed_core::{Error, Result, text_file};
use yasna::models::TaggedDerValue;

use super::report::Report;

const NOTICE: SignedDuration = SignedDuration::from_hours(30 * 24);
/// The first byte of a certificate in DER.
const DER_SEQUENCE: u8 = 0x30;
const RENEW: &str = "replace the file";

/// `is_on` says whether the connection uses TLS, which it can with no file at all.
pub fn check(report: &Report, name: &str, is_on: bool, ca: Option<&Path>, cert: Option<&Path>) {
    if !is_on {
        return report.pass(name, "off");
    }
    // A bundle serves for as long as any of its authorities, and a chain only while all of it does.
    let ends = [
        ca.map(|path| Ok((ends_in(path)?.into_iter().max(), path))),
        cert.map(|path| Ok((ends_in(path)?.into_iter().min(), path))),
    ];
    let first = match ends.into_iter().flatten().collect::<Result<Vec<_>>>() {
        Ok(ends) => ends.into_iter().filter_map(|(end, path)| Some((end?, path))).min(),
        Err(error) => return report.fail(name, error, "name a PEM file that this user can read"),
    };
    let Some((end, path)) = first else { return report.pass(name, "on") };
    let left = end.duration_since(Timestamp::now());
    let day = end.strftime("%F");
    let path = path.display();
    if left.is_negative() {
        report.fail(name, format_args!("{path} expired on {day}"), RENEW);
    } else if left < NOTICE {
        report.warn(name, format_args!("{path} expires on {day}"), RENEW);
    } else {
        report.pass(name, format_args!("on, and {path} is valid until {day}"));
    }
}

fn ends_in(path: &Path) -> Result<Vec<Timestamp>> {
    let lacks = |what| Error::invalid(format!("{} holds no PEM {what}", path.display()));
    let bytes = text_file::read(path.display(), File::open(path))?;
    let text = text_file::credentials(&bytes);
    let ends = if text.windows(10).any(|start| start == b"-----BEGIN") {
        CertificateDer::pem_slice_iter(&text).map(|der| end_of(&der.ok()?)).collect()
    } else if bytes.first() == Some(&DER_SEQUENCE) {
        // Some sinks take DER too.
        end_of(&bytes).map(|end| vec![end])
    } else {
        return Err(lacks("certificate or key"));
    };
    ends.filter(|ends| !ends.is_empty()).ok_or_else(|| lacks("certificate"))
}

/// `notAfter`, of RFC 5280.
fn end_of(certificate: &[u8]) -> Option<Timestamp> {
    let body = items(items(certificate)?.first()?)?;
    // The version, which is optional, is the only field up to here that is not of a universal type.
    let has_version = *body.first()?.first()? == 0xa0;
    let validity = items(body.get(3 + usize::from(has_version))?)?;
    let end: TaggedDerValue = yasna::parse_der(validity.get(1)?, |it| it.read_tagged_der()).ok()?;
    let text = str::from_utf8(end.value()).ok()?;
    let century = match text.len() {
        13 if text < "50" => "20",
        13 => "19",
        _ => "",
    };
    let end = civil::DateTime::strptime("%Y%m%d%H%M%SZ", format!("{century}{text}")).ok()?;
    // "Never" is written as the last second of 9999, which is past the last instant that jiff has.
    Some(TimeZone::UTC.to_timestamp(end).unwrap_or(Timestamp::MAX))
}

/// The encoded items of a sequence.
fn items(der: &[u8]) -> Option<Vec<Vec<u8>>> {
    yasna::parse_der(der, |reader| reader.collect_sequence_of(|item| item.read_der())).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_in_der_ends_when_it_does_in_pem() {
        let cert = rcgen::generate_simple_self_signed(["a".to_owned()]).unwrap().cert;
        let ends = |bytes: &[u8]| ends_in(spanfeed_fuzzkit::file_of(bytes).path()).unwrap();
        assert_eq!(ends(cert.der()), ends(cert.pem().as_bytes()));
    }
}
