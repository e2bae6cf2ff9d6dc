//! The file that marks a repository as complete, and names its version.

use super::key::MasterKey;
use super::layout::CONFIG;
use super::text;
use crate::error::{Error, Result};
use crate::id::Id;
use crate::random::random;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 2;
/// Only restic's own chunker uses it, but restic opens no repository without one that is irreducible.
const POLYNOMIAL: &str = "25b468838dcb75";

#[derive(Serialize, Deserialize)]
struct Config {
    version: u32,
    id: Id,
    chunker_polynomial: String,
}

pub fn generate(key: &MasterKey) -> Result<Vec<u8>> {
    key.seal(&text::to_json(&Config {
        version: VERSION,
        id: Id(random()?),
        chunker_polynomial: POLYNOMIAL.into(),
    })?)
}

pub fn check(key: &MasterKey, sealed: &[u8]) -> Result<()> {
    let json = key
        .unseal(sealed)
        .ok_or_else(|| Error::damaged(CONFIG, "the repository's key does not open it"))?;
    let Config { version, .. } = text::from_json(CONFIG, &json)?;
    if version != VERSION {
        return Err(Error::Failed(format!(
            "the repository has format version {version}, and Holdfast reads only {VERSION}. Read it with restic"
        )));
    }
    Ok(())
}
