//! Sealing with AES-256-CTR and Poly1305-AES: a nonce, the ciphertext, then its tag.

use super::text;
use crate::error::{Error, Result};
use crate::random::random;
use aes256ctr_poly1305aes::Aes256CtrPoly1305Aes;
use aes256ctr_poly1305aes::aead::AeadInPlace;
use serde::{Deserialize, Serialize};
use std::fmt;

const NONCE: usize = 16;
const TAG: usize = 16;
pub const OVERHEAD: usize = NONCE + TAG;

/// The key of all that one repository holds. Its JSON is that of `restic cat masterkey`.
#[derive(Clone, Serialize, Deserialize)]
pub struct MasterKey {
    mac: MacKey,
    #[serde(with = "text::bytes")]
    encrypt: [u8; 32],
}

#[derive(Clone, Serialize, Deserialize)]
struct MacKey {
    #[serde(with = "text::bytes")]
    k: [u8; 16],
    #[serde(with = "text::bytes")]
    r: [u8; 16],
}

impl MasterKey {
    pub fn generate() -> Result<Self> {
        Ok(Self::from_bytes(&random()?))
    }

    pub(crate) fn from_bytes(bytes: &[u8; 64]) -> Self {
        Self {
            encrypt: std::array::from_fn(|at| bytes[at]),
            mac: MacKey {
                k: std::array::from_fn(|at| bytes[32 + at]),
                r: std::array::from_fn(|at| bytes[48 + at]),
            },
        }
    }

    fn cipher(&self) -> Aes256CtrPoly1305Aes {
        let mut bytes = [0; 64];
        bytes[..32].copy_from_slice(&self.encrypt);
        bytes[32..48].copy_from_slice(&self.mac.k);
        bytes[48..].copy_from_slice(&self.mac.r);
        Aes256CtrPoly1305Aes::new(&bytes.into())
    }

    pub(crate) fn seal(&self, plain: &[u8]) -> Result<Vec<u8>> {
        let mut nonce = random::<NONCE>()?;
        // This cipher counts in the low 64 bits and restic's in all 128. They agree while nothing carries.
        nonce[8] &= 0x7f;
        let mut sealed = Vec::with_capacity(plain.len() + OVERHEAD);
        sealed.extend_from_slice(&nonce);
        sealed.extend_from_slice(plain);
        let tag = self
            .cipher()
            .encrypt_in_place_detached(&nonce.into(), &[], &mut sealed[NONCE..])
            .map_err(|_| Error::Failed("the cipher refused its input".into()))?;
        sealed.extend_from_slice(&tag);
        Ok(sealed)
    }

    /// `None` if it was changed, or sealed with another key.
    pub(crate) fn unseal(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = sealed.split_first_chunk::<NONCE>()?;
        let (ciphertext, tag) = rest.split_last_chunk::<TAG>()?;
        let mut plain = ciphertext.to_vec();
        self.cipher()
            .decrypt_in_place_detached(nonce.into(), &[], &mut plain, tag.into())
            .ok()?;
        Some(plain)
    }
}

impl fmt::Debug for MasterKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("MasterKey(..)")
    }
}
