//! AWS Signature Version 4, in a header. It covers the body, so the store refuses one that changed on the way.

use super::settings::S3Settings;
use crate::id::{Id, hex};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use md5::{Digest, Md5};
use ring::hmac;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";

/// The path and the query are encoded already.
pub struct Unsigned<'a> {
    pub method: &'a str,
    pub host: &'a str,
    pub path: &'a str,
    pub query: &'a str,
    pub range: Option<&'a str>,
    pub body: Id,
    /// The body itself, of a PUT.
    pub upload: Option<&'a [u8]>,
}

/// All the headers of the request, which is then good for 15 minutes.
pub fn headers(
    request: &Unsigned,
    settings: &S3Settings,
    now: Timestamp,
) -> Vec<(&'static str, String)> {
    let time = now.strftime("%Y%m%dT%H%M%SZ").to_string();
    // In the order of their names.
    let mut headers = Vec::new();
    // Object Lock demands this or an `x-amz-checksum-` header, and some stores refuse those.
    let md5 = request
        .upload
        .map(|bytes| BASE64_STANDARD.encode(Md5::digest(bytes)));
    headers.extend(md5.map(|md5| ("content-md5", md5)));
    headers.push(("host", request.host.to_owned()));
    headers.extend(request.range.map(|range| ("range", range.to_owned())));
    headers.push(("x-amz-content-sha256", request.body.to_string()));
    headers.push(("x-amz-date", time.clone()));
    let token = settings.session_token.clone();
    headers.extend(token.map(|token| ("x-amz-security-token", token)));

    let names: Vec<&str> = headers.iter().map(|(name, _)| *name).collect();
    let names = names.join(";");
    let lines: String = headers
        .iter()
        .map(|(name, value)| format!("{name}:{value}\n"))
        .collect();
    let body = request.body.to_string();
    let canonical = [
        request.method,
        request.path,
        request.query,
        &lines,
        &names,
        &body,
    ]
    .join("\n");

    let scope = format!(
        "{}/{}/s3/aws4_request",
        now.strftime("%Y%m%d"),
        settings.region
    );
    let text = format!(
        "{ALGORITHM}\n{time}\n{scope}\n{}",
        Id::of(canonical.as_bytes())
    );
    let secret = format!("AWS4{}", settings.secret_key).into_bytes();
    let key = scope.split('/').fold(secret, |key, part| mac(&key, part));
    let signature = hex(&mac(&key, &text));
    let credential = format!("{}/{scope}", settings.access_key);
    headers.push((
        "authorization",
        format!(
            "{ALGORITHM} Credential={credential}, SignedHeaders={names}, Signature={signature}"
        ),
    ));
    headers
}

fn mac(key: &[u8], text: &str) -> Vec<u8> {
    let key = hmac::Key::new(hmac::HMAC_SHA256, key);
    hmac::sign(&key, text.as_bytes()).as_ref().to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signs_the_example_in_the_s3_reference() {
        let settings = S3Settings {
            region: "us-east-1".into(),
            access_key: "AKIAIOSFODNN7EXAMPLE".into(),
            secret_key: "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY".into(),
            ..S3Settings::default()
        };
        let request = Unsigned {
            method: "GET",
            host: "examplebucket.s3.amazonaws.com",
            path: "/test.txt",
            query: "",
            range: Some("bytes=0-9"),
            body: Id::of(b""),
            upload: None,
        };
        let mut headers = headers(&request, &settings, "2013-05-24T00:00:00Z".parse().unwrap());
        let signature = "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41";
        assert!(headers.pop().unwrap().1.ends_with(signature));
    }
}
