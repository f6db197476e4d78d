//! Signatures of version 4, for Amazon's services other than S3.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningInstructions, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use reqwest::Url;
use spanfeed_core::{Error, Result, causes};

use super::credentials::Provider;
use super::region::is_region;

/// Who signs. Without keys, Amazon's own chain of credentials is asked.
#[derive(Default)]
pub struct AwsIdentity {
    pub region: String,
    /// The access key and its secret.
    pub keys: Option<(String, String)>,
    pub session_token: Option<String>,
    /// A role to assume, and what goes with that.
    pub role_arn: Option<String>,
    pub role_session_name: Option<String>,
    pub external_id: Option<String>,
}

pub struct AwsSigner {
    service: &'static str,
    region: String,
    provider: Provider,
}

impl AwsSigner {
    /// Reaches nothing.
    pub fn new(service: &'static str, identity: AwsIdentity) -> Result<Self> {
        if !is_region(&identity.region) {
            return Err(Error::invalid("region must be a name such as eu-west-1"));
        }
        Ok(Self { service, region: identity.region.clone(), provider: Provider::of(identity) })
    }

    /// Adds the parameters to `url` with which anybody may GET it, for `life` from `now`.
    pub async fn presign(&self, url: &mut Url, now: SystemTime, life: Duration) -> Result<()> {
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(life);
        let request =
            SignableRequest::new("GET", url.as_str(), [].into_iter(), SignableBody::Bytes(&[]));
        let signed = self.sign(request.map_err(unsignable)?, settings, now).await?;
        url.query_pairs_mut().extend_pairs(signed.params());
        Ok(())
    }

    /// The headers to add to a POST.
    pub async fn sign_post(
        &self,
        url: &Url,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Vec<(String, String)>> {
        let headers = headers.iter().copied();
        let request =
            SignableRequest::new("POST", url.as_str(), headers, SignableBody::Bytes(body));
        let settings = SigningSettings::default();
        let signed = self.sign(request.map_err(unsignable)?, settings, SystemTime::now()).await?;
        Ok(signed.headers().map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    async fn sign(
        &self,
        request: SignableRequest<'_>,
        settings: SigningSettings,
        now: SystemTime,
    ) -> Result<SigningInstructions> {
        let current = self.provider.current().await.map_err(|error| {
            Error::unavailable(format!("cannot get Amazon's credentials: {}", causes(&*error)))
        })?;
        let token = current.token.clone();
        let identity =
            Credentials::new(&current.key_id, &current.secret_key, token, None, "spanfeed").into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name(self.service)
            .time(now)
            .settings(settings)
            .build()
            .map_err(unsignable)?;
        Ok(sign(request, &parameters.into()).map_err(unsignable)?.into_parts().0)
    }
}

fn unsignable(error: impl std::error::Error) -> Error {
    Error::invalid(format!("cannot sign a request to Amazon: {error}"))
}
