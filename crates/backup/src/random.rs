//! Unpredictable bytes, for keys, nonces and names.

use crate::error::{Error, Result};
use ring::rand::{SecureRandom, SystemRandom};

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| {
        Error::Failed("the kernel gave no random bytes. Allow the getrandom system call".into())
    })?;
    Ok(bytes)
}
