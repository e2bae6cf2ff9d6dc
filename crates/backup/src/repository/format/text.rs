//! JSON as Go writes it, with bytes in Base64.

use crate::error::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn to_json(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|cause| Error::Failed(format!("cannot write JSON: {cause}")))
}

pub fn from_json<T: DeserializeOwned>(path: &str, json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|cause| unexpected(path, &cause))
}

/// The parser's own words are left out, as they may quote what was decrypted.
pub fn unexpected(path: &str, cause: &serde_json::Error) -> Error {
    let place = format!("line {}, column {}", cause.line(), cause.column());
    Error::damaged(path, format!("its JSON is not as expected at {place}"))
}

/// For `#[serde(with)]`.
pub mod bytes {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D, T>(deserializer: D) -> Result<T, D::Error>
    where
        D: Deserializer<'de>,
        T: TryFrom<Vec<u8>>,
    {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?);
        let value = bytes.ok().and_then(|bytes| bytes.try_into().ok());
        value.ok_or_else(|| de::Error::custom("not Base64 of the right length"))
    }
}

/// For `#[serde(deserialize_with)]`: Go writes an empty list as `null`.
pub fn or_empty<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: serde::Deserializer<'de>,
    T: serde::Deserialize<'de>,
{
    let list: Option<Vec<T>> = serde::Deserialize::deserialize(deserializer)?;
    Ok(list.unwrap_or_default())
}
