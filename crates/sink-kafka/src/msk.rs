//! Tokens for Amazon MSK's IAM logins: a presigned request to connect, in base64.

use std::time::{Duration, SystemTime};

use reqwest::Url;
use spanfeed_core::{Error, Result};
use spanfeed_storage::{AwsIdentity, AwsSigner};

use crate::config::{MskConfig, given};
use crate::tokens::Token;

const SERVICE: &str = "kafka-cluster";
const SIGNATURE_LIFE: Duration = Duration::from_secs(900);
/// A signature ends with its credentials, which may have only half of STS's least 15 minutes left.
const TOKEN_LIFE: Duration = Duration::from_secs(300);

pub struct MskSigner {
    signer: AwsSigner,
    /// No request goes there.
    url: Url,
}

impl MskSigner {
    pub fn new(config: &MskConfig) -> Result<Self> {
        let text = |text: &Option<String>| given(text).map(str::to_owned);
        let region = text(&config.region).ok_or_else(|| {
            Error::invalid(
                "AWS_MSK_IAM needs region in [sink.kafka-config.aws-msk-iam], or aws-region",
            )
        })?;
        Self::of(AwsIdentity {
            region,
            role_arn: text(&config.role_arn),
            role_session_name: text(&config.role_session_name),
            external_id: text(&config.external_id),
            ..AwsIdentity::default()
        })
    }

    pub async fn token(&self, now: SystemTime) -> Result<Token> {
        let mut url = self.url.clone();
        self.signer.presign(&mut url, now, SIGNATURE_LIFE).await?;
        // The brokers expect it outside the signature.
        url.query_pairs_mut()
            .append_pair("User-Agent", concat!("spanfeed/", env!("CARGO_PKG_VERSION")));
        let text = base64_simd::URL_SAFE_NO_PAD.encode_to_string(url.as_str());
        Ok(Token { text, principal: "spanfeed".into(), life: TOKEN_LIFE })
    }

    fn of(identity: AwsIdentity) -> Result<Self> {
        let address = format!("https://kafka.{}.amazonaws.com/", identity.region);
        let signer = AwsSigner::new(SERVICE, identity)?;
        let url = Url::parse_with_params(&address, [("Action", "kafka-cluster:Connect")]);
        Ok(Self { signer, url: url.map_err(|_| Error::invalid("region makes no host's name"))? })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::time::UNIX_EPOCH;

    use super::*;

    /// What Amazon's aws-msk-iam-sasl-signer-python 1.0.2 gave for the same keys and time.
    const AMAZONS: [(Option<&str>, &str); 2] = [
        (
            None,
            "https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect\
             &X-Amz-Algorithm=AWS4-HMAC-SHA256\
             &X-Amz-Credential=AKIDEXAMPLE%2F20231114%2Feu-west-1%2Fkafka-cluster%2Faws4_request\
             &X-Amz-Date=20231114T221320Z&X-Amz-Expires=900&X-Amz-SignedHeaders=host\
             &X-Amz-Signature=bfcc9c6bf60eba1bbd1491754d1a95656fa91d8d1853dcb7a6dd923b6a718ddc\
             &User-Agent=aws-msk-iam-sasl-signer-python%2F1.0.2",
        ),
        (
            Some("session/token+="),
            "https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect\
             &X-Amz-Algorithm=AWS4-HMAC-SHA256\
             &X-Amz-Credential=AKIDEXAMPLE%2F20231114%2Feu-west-1%2Fkafka-cluster%2Faws4_request\
             &X-Amz-Date=20231114T221320Z&X-Amz-Expires=900&X-Amz-SignedHeaders=host\
             &X-Amz-Security-Token=session%2Ftoken%2B%3D\
             &X-Amz-Signature=2d23dc062bff5435007b0eb522adec8d3aecba97430eab0e11a30dc550f13ecf\
             &User-Agent=aws-msk-iam-sasl-signer-python%2F1.0.2",
        ),
    ];

    fn without_agent(url: &str) -> (String, BTreeMap<String, String>) {
        let url = Url::parse(url).unwrap();
        let mut parameters = BTreeMap::from_iter(url.query_pairs().into_owned());
        assert!(parameters.remove("User-Agent").is_some());
        (format!("{}{}", url.origin().ascii_serialization(), url.path()), parameters)
    }

    #[tokio::test]
    async fn a_token_is_that_of_amazons_own_signer() {
        for (session_token, expected) in AMAZONS {
            let signer = MskSigner::of(AwsIdentity {
                region: "eu-west-1".into(),
                keys: Some(("AKIDEXAMPLE".into(), "not/a+real=secret".into())),
                session_token: session_token.map(String::from),
                ..AwsIdentity::default()
            });
            let now = UNIX_EPOCH + Duration::from_secs(1_700_000_000);
            let token = signer.unwrap().token(now).await.unwrap();
            let url = base64_simd::URL_SAFE_NO_PAD.decode_to_vec(token.text).unwrap();
            assert_eq!(without_agent(str::from_utf8(&url).unwrap()), without_agent(expected));
        }
    }
}
