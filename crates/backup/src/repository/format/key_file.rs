//! Files that hold a secret under a password.

use super::key::MasterKey;
use super::text;
use crate::error::{Error, Result};
use crate::random::random;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const MOST_MEMORY: u64 = 256 << 20;
/// Memory times passes: some ten seconds.
const MOST_WORK: u64 = 4 << 30;

/// How scrypt makes a key of a password.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Derivation {
    kdf: String,
    #[serde(rename = "N")]
    n: u32,
    r: u32,
    p: u32,
    #[serde(with = "text::bytes")]
    salt: [u8; 64],
}

impl Derivation {
    /// It takes 32 MiB.
    pub fn generate() -> Result<Self> {
        Ok(Self {
            kdf: "scrypt".into(),
            n: 1 << 15,
            r: 8,
            p: 3,
            salt: random()?,
        })
    }

    /// `None` if the parameters are invalid or ask for too much.
    pub fn derive(&self, password: &str) -> Option<MasterKey> {
        let memory = (128 * u64::from(self.n)).checked_mul(self.r.into())?;
        let work = memory.checked_mul(self.p.into())?;
        let is_valid = self.kdf == "scrypt" && self.n > 1 && self.n.is_power_of_two();
        let is_modest = memory <= MOST_MEMORY && work <= MOST_WORK && self.r.max(self.p) <= 256;
        if !is_valid || !is_modest {
            return None;
        }
        let mut key = [0; 64];
        let parameters = scrypt::Params::new(self.n.ilog2() as u8, self.r, self.p, 64).ok()?;
        scrypt::scrypt(password.as_bytes(), &self.salt, &parameters, &mut key).ok()?;
        Some(MasterKey::from_bytes(&key))
    }
}

#[derive(Serialize, Deserialize)]
pub struct KeyFile {
    #[serde(default)]
    created: String,
    #[serde(default)]
    username: String,
    #[serde(flatten)]
    pub derivation: Derivation,
    /// Sealed with the derived key.
    #[serde(with = "text::bytes")]
    pub data: Vec<u8>,
}

impl KeyFile {
    pub fn new(derivation: Derivation, data: Vec<u8>) -> Self {
        Self {
            created: Timestamp::now().to_string(),
            username: "holdfast".into(),
            derivation,
            data,
        }
    }
}

pub fn unusable(path: &str) -> Error {
    let problem = "its scrypt parameters are invalid, or ask for too much memory or time";
    Error::damaged(path, problem)
}
