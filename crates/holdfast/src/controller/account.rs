//! The UID of the controller's ServiceAccount. Its token tells it, so learning it needs no request and no right.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

const TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

/// Nothing outside a pod.
pub fn uid() -> Option<String> {
    uid_in(&std::fs::read_to_string(TOKEN).ok()?)
}

fn uid_in(token: &str) -> Option<String> {
    let claims = BASE64_URL_SAFE_NO_PAD
        .decode(token.split('.').nth(1)?)
        .ok()?;
    let claims: serde_json::Value = serde_json::from_slice(&claims).ok()?;
    let uid = claims.pointer("/kubernetes.io/serviceaccount/uid")?;
    uid.as_str().map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_service_accounts_token_gives_a_uid() {
        let token =
            |claims: &str| format!("head.{}.signature", BASE64_URL_SAFE_NO_PAD.encode(claims));
        let bound = token(r#"{"kubernetes.io": {"serviceaccount": {"uid": "1234"}}}"#);
        assert_eq!(uid_in(&bound).as_deref(), Some("1234"));
        for other in ["", "opaque", "a.%.c", &token("[]"), &token("{")] {
            assert_eq!(uid_in(other), None, "{other}");
        }
    }
}
