//! What a refusal or a broken connection means, and what to do about it. Only `Unavailable` is tried again at once.

use super::settings::S3Settings;
use super::xml::Complaint;
use crate::error::Error;
use crate::store::path;

/// A request that failed.
pub struct Failed<'a> {
    pub settings: &'a S3Settings,
    pub origin: String,
    /// Such as "read".
    pub step: &'a str,
    pub path: &'a str,
}

impl Failed<'_> {
    pub fn refusal(&self, status: u16, complaint: &Complaint) -> Error {
        let Self {
            origin, step, path, ..
        } = self;
        let S3Settings { bucket, region, .. } = self.settings;
        let answer = self.answer(status, complaint);
        let is_elsewhere = !complaint.region.is_empty() && complaint.region != *region;
        match (status, complaint.code.as_str()) {
            (404, "NoSuchKey") => Error::Absent(path.to_string()),
            (416, _) | (_, "InvalidRange") => path::cut_short(path),
            (_, "NoSuchBucket" | "InvalidBucketName") => Error::Misconfigured(format!(
                "{origin} has no bucket {bucket}. Create it, or correct the target's url"
            )),
            (_, "InvalidAccessKeyId") => Error::Denied(format!(
                "{origin} does not know the access key. Correct AWS_ACCESS_KEY_ID in the target's Secret"
            )),
            (_, "SignatureDoesNotMatch") => Error::Denied(format!(
                "{origin} refuses the secret key. Correct AWS_SECRET_ACCESS_KEY in the target's Secret"
            )),
            (_, "ExpiredToken" | "InvalidToken" | "InvalidTokenId" | "TokenRefreshRequired") => {
                Error::Denied(format!(
                    "{origin} refuses the session token, which may have expired. Renew it in the target's Secret"
                ))
            }
            (_, "RequestTimeTooSkewed") => Error::Unavailable(format!(
                "the clock of {origin} is too far from ours. Set both clocks right"
            )),
            (301 | 400, _) if is_elsewhere => Error::Misconfigured(format!(
                "the bucket {bucket} is in the region {}, not {region}. Set the target's region to that",
                self.settings.quote(&complaint.region)
            )),
            (
                _,
                "AuthorizationHeaderMalformed"
                | "InvalidRegion"
                | "IllegalLocationConstraintException"
                | "PermanentRedirect",
            ) => Error::Misconfigured(format!(
                "{answer}. Check the target's region, which is {region}, and its endpoint"
            )),
            (_, "InvalidObjectState") => Error::Failed(format!(
                "{path} was moved to an archive, where it cannot be read. Bring it back, and remove the bucket's archive rule"
            )),
            _ if is_full(status, &complaint.code) => Error::Full(format!(
                "{answer}. The store is full: make room, raise its quota, or keep fewer backups"
            )),
            _ if is_passing(status, &complaint.code) => Error::Unavailable(format!(
                "{answer}. If this lasts, check the store's health, its free space and its limits on requests"
            )),
            (407, _) => Error::Denied(
                "the proxy refuses us. Check the user and password in its address".into(),
            ),
            (401 | 403, code) if !code.is_empty() => Error::Denied(format!(
                "{answer}. Check that the access key may {step} objects in the bucket {bucket}"
            )),
            (_, "") => self.not_s3(&format!("it answers {status}")),
            _ => Error::Failed(format!("{answer}. Check the bucket's settings")),
        }
    }

    fn answer(&self, status: u16, complaint: &Complaint) -> String {
        let Self {
            origin, step, path, ..
        } = self;
        let words = format!("{status} {} {}", complaint.code, complaint.message);
        let words = self.settings.quote(words.trim_end_matches([' ', '.']));
        format!("cannot {step} {path:?} at {origin}: it answers {words}")
    }

    pub fn not_s3(&self, sign: &str) -> Error {
        Error::Misconfigured(format!(
            "{} does not seem to be an S3 store: {sign}. Check the target's endpoint, with its scheme and port",
            self.origin
        ))
    }

    pub fn breakdown(&self, cause: &ureq::Error) -> Error {
        let origin = &self.origin;
        let words = self.settings.quote(&cause.to_string());
        match tls_error(cause) {
            Some(rustls::Error::InvalidCertificate(_)) => Error::Misconfigured(format!(
                "the certificate of {origin} is not trusted: {words}. Give the target the CA that signed it, and an \
                 endpoint that it names"
            )),
            Some(rustls::Error::InvalidMessage(_)) => self.not_s3("it does not speak TLS"),
            _ if self.settings.proxy.is_some() => Error::Unavailable(format!(
                "cannot reach {origin} through the proxy: {words}. Check the proxy, the target's endpoint, and that the store is up and has room"
            )),
            _ => Error::Unavailable(format!(
                "cannot reach {origin}: {words}. Check the target's endpoint, and that the store is up and has room"
            )),
        }
    }
}

/// S3 itself is never full, so each server has its own words.
fn is_full(status: u16, code: &str) -> bool {
    let signs = ["Quota", "StorageFull", "InsufficientCapacity"];
    status == 507 || (status != 429 && signs.iter().any(|sign| code.contains(sign)))
}

fn is_passing(status: u16, code: &str) -> bool {
    let codes = [
        "SlowDown",
        "RequestTimeout",
        "OperationAborted",
        "TemporaryRedirect",
        "IncompleteBody",
        "BadDigest",
        "XAmzContentSHA256Mismatch",
    ];
    matches!(status, 408 | 429 | 500 | 502..) || codes.contains(&code)
}

fn tls_error(cause: &ureq::Error) -> Option<&rustls::Error> {
    match cause {
        ureq::Error::Rustls(inner) => Some(inner),
        ureq::Error::Io(inner) => inner.get_ref()?.downcast_ref(),
        _ => None,
    }
}
