//! Index files and snapshots: JSON, compressed and then sealed.

use super::key::MasterKey;
use super::layout::Folder;
use super::text;
use crate::error::{Error, Result};
use crate::id::Id;
use crate::store::Store;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{self, Read};

/// The first byte of compressed JSON. Any other starts plain JSON.
const COMPRESSED: u8 = 2;
/// Twice the largest index file that restic writes.
const LARGEST: u64 = 128 << 20;

pub fn encode(key: &MasterKey, value: &impl Serialize) -> Result<Vec<u8>> {
    let compressed = zstd::bulk::compress(&text::to_json(value)?, zstd::DEFAULT_COMPRESSION_LEVEL)
        .map_err(|cause| Error::Failed(format!("cannot compress: {cause}")))?;
    key.seal(&[&[COMPRESSED], compressed.as_slice()].concat())
}

pub fn read<T: DeserializeOwned>(
    store: &dyn Store,
    key: &MasterKey,
    folder: Folder,
    id: Id,
) -> Result<T> {
    decode(key, &folder.path(id), &folder.read(store, id)?)
}

pub fn decode<T: DeserializeOwned>(key: &MasterKey, path: &str, sealed: &[u8]) -> Result<T> {
    let plain = key
        .unseal(sealed)
        .ok_or_else(|| Error::damaged(path, "the repository's key does not open it"))?;
    let json = match plain.split_first() {
        Some((&COMPRESSED, compressed)) => expand(compressed)
            .map_err(|cause| Error::damaged(path, format!("it does not decompress: {cause}")))?,
        _ => plain,
    };
    if json.len() as u64 > LARGEST {
        let problem = format!("it holds more than {LARGEST} bytes");
        return Err(Error::damaged(path, problem));
    }
    text::from_json(path, &json)
}

fn expand(compressed: &[u8]) -> io::Result<Vec<u8>> {
    let mut json = Vec::new();
    let decoder = zstd::Decoder::with_buffer(compressed)?;
    decoder.take(LARGEST + 1).read_to_end(&mut json)?;
    Ok(json)
}
