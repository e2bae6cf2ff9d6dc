//! A frame is two lengths, a message and a payload. The link's TLS guards it on the way.

use crate::bounded;
use crate::error::{Error, Result};
use crate::store::{LARGEST_OBJECT, MOST_OBJECTS};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{self, Read, Write};

/// Enough for an order of several hundred volumes.
const LONGEST_MESSAGE: usize = 256 << 10;
pub const LONGEST_PAYLOAD: usize = LARGEST_OBJECT as usize;
/// The link encrypts each write into a buffer of its own.
const PIECE: usize = 256 << 10;

pub fn broken(cause: io::Error) -> Error {
    let cause = match cause.kind() {
        io::ErrorKind::UnexpectedEof => "the other end hung up".into(),
        _ => cause.to_string(),
    };
    Error::Unavailable(format!(
        "the connection between the controller and the agent failed: {cause}"
    ))
}

pub fn breach(what: &str) -> Error {
    Error::Failed(format!(
        "the connection between the controller and the agent carried {what}; check that both run the same release"
    ))
}

pub fn write(stream: &mut dyn Write, message: &impl Serialize, payload: &[u8]) -> Result<()> {
    let text = serde_json::to_vec(message).map_err(|cause| broken(cause.into()))?;
    check_lengths(text.len(), payload.len())?;
    let lengths = [text.len(), payload.len()].map(|length| (length as u32).to_le_bytes());
    let head = [lengths.as_flattened(), &text].concat();
    stream.write_all(&head).map_err(broken)?;
    payload
        .chunks(PIECE)
        .try_for_each(|piece| stream.write_all(piece))
        .map_err(broken)
}

/// A message, and the length of the payload that follows. The caller decides whether to read that.
pub fn read_message<T: DeserializeOwned>(stream: &mut dyn Read) -> Result<(T, usize)> {
    let mut lengths = [[0; 4]; 2];
    stream
        .read_exact(lengths.as_flattened_mut())
        .map_err(broken)?;
    let [text, payload] = lengths.map(|bytes| u32::from_le_bytes(bytes) as usize);
    check_lengths(text, payload)?;
    Ok((parse(&read_bytes(stream, text)?)?, payload))
}

pub fn check_payload(length: usize, most: usize) -> Result<()> {
    if length > most {
        return Err(breach("a payload that its message does not allow"));
    }
    Ok(())
}

/// The parser's own words are left out, since they can quote a key.
pub fn parse<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    serde_json::from_slice(text).map_err(|_| breach("a message that cannot be read"))
}

pub fn parse_listing<T: DeserializeOwned>(text: &[u8]) -> Result<Vec<T>> {
    let mut json = serde_json::Deserializer::from_slice(text);
    let listing = bounded::list(&mut json, MOST_OBJECTS);
    listing
        .and_then(|listing| json.end().map(|()| listing))
        .map_err(|_| breach("a listing that is too long or cannot be read"))
}

fn check_lengths(text: usize, payload: usize) -> Result<()> {
    if text > LONGEST_MESSAGE || payload > LONGEST_PAYLOAD {
        return Err(breach("a frame that is too long"));
    }
    Ok(())
}

pub fn read_bytes(stream: &mut dyn Read, length: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).map_err(broken)?;
    Ok(bytes)
}
