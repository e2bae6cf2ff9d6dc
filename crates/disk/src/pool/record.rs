//! The durable record of a volume. Its format is a promise: a change that an older release must not ignore raises
//! `VERSION`.

use crate::os::filesystem::Filesystem;
use crate::os::{Error, Folder, IoContext, Result};
use rustix::fs::{self, Gid, Mode, Uid};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::path::Path;

pub(crate) const VERSION: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub id: String,
    pub kind: Kind,
    pub stage: Stage,
    pub size_bytes: u64,
    /// What the volume takes from its pool: for an image, the file's length.
    pub footprint_bytes: u64,
    pub root: Root,
    /// It may hold someone's data. Durable before the first mount, and never unset.
    pub handed_out: bool,
    pub trashed: bool,
    /// Why the volume must not be mounted for now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fence: Option<String>,
    /// The volume's contents come from another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filling: Option<Filling>,
    /// It was filled in the pass that gave its whole group one instant.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_group_instant: bool,
    /// Why its last mount failed its check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub damage: Option<String>,
    /// The data's path beneath the pool's, if it is not in Holdfast's own folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    /// The permissions that creating such a folder gives to the one above it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_mode: Option<u32>,
    /// A plain folder, which gets no quota even where the pool has them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unbounded: bool,
    /// Updates from another volume are written to it, so it is not mounted, and no quota stops one half-way.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub standby: bool,
    /// A directory's quota project.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<u32>,
    /// An image's filesystem. Without one, the pod gets the device.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filesystem: Option<Filesystem>,
    /// The image is larger than its filesystem.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub growth_pending: bool,
    /// The image's room is not allocated up front.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sparse: bool,
    /// The caller's description of the volume, from which it can rebuild its own objects.
    #[serde(default)]
    pub description: Value,
    /// The caller's record of this copy's history. It is apart from `description`, which the first release rewrites.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub copy: Value,
    /// Fields that a later release added. They survive a rewrite.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

impl Record {
    /// The pod gets a raw device.
    pub fn is_block(&self) -> bool {
        self.kind == Kind::Image && self.filesystem.is_none()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Directory,
    Image,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    #[default]
    Creating,
    Made,
    Erasing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Filling {
    Partial,
    Whole,
}

/// The owner and permissions that the volume's root folder starts with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Root {
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

impl Root {
    pub fn apply(self, folder: &Folder) -> Result<()> {
        if self.uid == u32::MAX || self.gid == u32::MAX {
            return Err(Error::Invalid(format!(
                "{} is not a user or group id; choose a smaller one",
                u32::MAX
            )));
        }
        let setting = || folder.doing("set the owner and mode of", "");
        let uid = Uid::from_raw(self.uid);
        let gid = Gid::from_raw(self.gid);
        fs::fchown(folder, Some(uid), Some(gid)).io_context(setting)?;
        fs::fchmod(folder, Mode::from_raw_mode(self.mode)).io_context(setting)
    }
}

/// An id becomes a file's name.
pub fn check_id(id: &str) -> Result<()> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if (1..=200).contains(&id.len()) && !id.starts_with('.') && id.bytes().all(legal) {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "{id:?} is not a volume id; use at most 200 letters, digits, dashes and dots"
    )))
}

pub(crate) fn encode(contents: &impl Serialize) -> Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Versioned<T> {
        version: u64,
        #[serde(flatten)]
        contents: T,
    }
    let mut bytes = serde_json::to_vec_pretty(&Versioned {
        version: VERSION,
        contents,
    })
    .io_context(|| "encode a record")?;
    bytes.push(b'\n');
    Ok(bytes)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8], path: &Path) -> Result<T> {
    let path = path.display();
    let unreadable = |cause: &dyn std::fmt::Display| {
        Error::Damaged(format!(
            "{path} cannot be read ({cause}) and is left untouched; restore it from a backup"
        ))
    };
    let mut fields: Map<String, Value> =
        serde_json::from_slice(bytes).map_err(|error| unreadable(&error))?;
    match fields
        .remove("version")
        .and_then(|version| version.as_u64())
    {
        Some(VERSION) => serde_json::from_value(fields.into()).map_err(|error| unreadable(&error)),
        Some(newer) if newer > VERSION => Err(Error::Damaged(format!(
            "{path} has format {newer}, this release reads format {VERSION}, and it is left untouched; upgrade Holdfast"
        ))),
        _ => Err(unreadable(&"it has no version")),
    }
}

/// A folder of versioned records, each named by an id.
#[derive(Debug)]
pub struct Records(pub Folder);

impl Records {
    pub fn ids(&self) -> Result<Vec<String>> {
        let names = self.0.names()?.collect::<Result<Vec<_>>>()?;
        Ok(names
            .iter()
            .filter_map(|name| name.strip_suffix(".json"))
            .map(String::from)
            .collect())
    }

    pub fn read<T: DeserializeOwned>(&self, id: &str) -> Result<Option<T>> {
        let name = file_name(id)?;
        let Some(bytes) = self.0.read(&name)? else {
            return Ok(None);
        };
        decode(&bytes, &self.0.path().join(&name)).map(Some)
    }

    /// Writes durably, and only after `first` are durable.
    pub fn write(&self, id: &str, record: &impl Serialize, first: &[&Folder]) -> Result<()> {
        self.0.replace(&file_name(id)?, &encode(record)?, first)
    }

    pub fn remove(&self, id: &str) -> Result<()> {
        self.0.remove(&file_name(id)?)
    }
}

fn file_name(id: &str) -> Result<String> {
    check_id(id).map(|()| format!("{id}.json"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn read(bytes: &[u8]) -> Result<Record> {
        decode(bytes, Path::new("record"))
    }

    proptest! {
        #[test]
        fn a_mangled_record_is_read_whole_or_called_damaged(at in 0usize..200, byte: u8, cut in 0usize..400) {
            let mut bytes = encode(&Record { id: "a".into(), ..Record::default() }).unwrap();
            let at = at % bytes.len();
            bytes[at] = byte;
            bytes.truncate(cut);
            match read(&bytes) {
                Ok(record) => prop_assert_eq!(read(&encode(&record).unwrap()).unwrap(), record),
                Err(error) => prop_assert!(matches!(error, Error::Damaged(_))),
            }
        }

        #[test]
        fn an_accepted_id_is_one_plain_name(id in "[a./\\x00]{0,5}") {
            prop_assert!(check_id(&id).is_err() || Path::new(&id).file_name() == Some(id.as_ref()));
        }
    }
}
