//! One entry of a tree, as restic writes it in JSON.

use super::holes::{Holes, PAGE};
use super::quoting::{quote, unquote};
use crate::bounded;
use crate::id::Id;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use holdfast_copy::Meta;
use jiff::Timestamp;
use rustix::fs::FileType;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The names of a top tree's only node.
pub const DATA: &[u8] = b"data";
pub const IMAGE: &[u8] = b"image";

/// Set-user-id, set-group-id and sticky: the bit of Linux, and that of Go.
const SPECIAL_BITS: [(u32, u32); 3] = [(0o4000, 1 << 23), (0o2000, 1 << 22), (0o1000, 1 << 20)];
/// restic reads no time before the year 0 or after 9999.
const SECONDS: std::ops::RangeInclusive<i64> = -62_167_219_200..=253_402_207_199;
const NANOSECONDS: i128 = 1_000_000_000;
/// Linux lists no more than 64 KiB of their names.
const MOST_ATTRIBUTES: usize = 32 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    File,
    Dir,
    Symlink,
    Dev,
    Chardev,
    Fifo,
    Socket,
}

/// Each with its type in Linux, and its bits in a mode of Go.
const KINDS: [(Kind, FileType, u32); 7] = [
    (Kind::File, FileType::RegularFile, 0),
    (Kind::Dir, FileType::Directory, 1 << 31),
    (Kind::Symlink, FileType::Symlink, 1 << 27),
    (Kind::Dev, FileType::BlockDevice, 1 << 26),
    (Kind::Chardev, FileType::CharacterDevice, 1 << 26 | 1 << 21),
    (Kind::Fifo, FileType::Fifo, 1 << 25),
    (Kind::Socket, FileType::Socket, 1 << 24),
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    #[serde(serialize_with = "write_name", deserialize_with = "read_name")]
    pub name: Vec<u8>,
    #[serde(rename = "type")]
    pub kind: Kind,
    mode: u32,
    mtime: Timestamp,
    atime: Timestamp,
    uid: u32,
    gid: u32,
    /// With `device_id`, it is the same for all names of one inode. Only those that have several get one.
    #[serde(skip_serializing_if = "is_zero")]
    inode: u64,
    #[serde(skip_serializing_if = "is_zero")]
    device_id: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub size: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub links: u64,
    #[serde(skip_serializing_if = "String::is_empty")]
    linktarget: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    linktarget_raw: Option<Bytes>,
    #[serde(
        skip_serializing_if = "Vec::is_empty",
        deserialize_with = "read_attributes"
    )]
    extended_attributes: Vec<Attribute>,
    #[serde(skip_serializing_if = "is_zero")]
    pub device: u64,
    /// restic demands a list of a file, even of an empty one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<Vec<Id>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subtree: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    holdfast_holes: Option<Bytes>,
    /// Of all that is in a folder, so that one which has not changed need not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holdfast_totals: Option<Totals>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    /// The room that a restore needs.
    pub bytes: u64,
    pub files: u64,
    /// The most bytes of lists that a restore has open at once, from this folder down.
    #[serde(default)]
    pub lists: usize,
    /// The memory that a restore needs if all files with several names wait for another at once.
    #[serde(default)]
    pub links: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Attribute {
    name: String,
    value: Option<Bytes>,
    /// For a name that is not UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    holdfast_name: Option<Bytes>,
}

/// In base64, as Go writes them.
#[derive(Clone, Debug)]
struct Bytes(Vec<u8>);

impl Totals {
    pub fn add(&mut self, more: Self) {
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.files = self.files.saturating_add(more.files);
        self.lists = self.lists.max(more.lists);
        self.links = self.links.saturating_add(more.links);
    }
}

impl Node {
    /// Nothing for a mode of no known type.
    pub fn new(name: &[u8], meta: Meta) -> Option<Self> {
        let (kind, _, type_bits) = KINDS.into_iter().find(|it| it.1 == meta.file_type())?;
        let special = SPECIAL_BITS
            .iter()
            .filter(|(ours, _)| meta.mode & ours != 0);
        let attribute = |(name, value): (Vec<u8>, Vec<u8>)| {
            let (name, holdfast_name) = as_text(name);
            Attribute {
                name,
                value: Some(Bytes(value)),
                holdfast_name,
            }
        };
        Some(Self {
            name: name.into(),
            kind,
            mode: special.fold(meta.mode & 0o777 | type_bits, |mode, (_, bit)| mode | bit),
            mtime: timestamp(meta.modified),
            atime: timestamp(meta.accessed),
            uid: meta.uid,
            gid: meta.gid,
            extended_attributes: meta.attributes.into_iter().map(attribute).collect(),
            ..Self::default()
        })
    }

    /// An empty file.
    pub fn named(name: &[u8]) -> Self {
        Self {
            name: name.into(),
            mode: 0o600,
            ..Self::default()
        }
    }

    /// Only its bytes are kept.
    pub fn image() -> Self {
        Self::named(IMAGE)
    }

    pub fn meta(&self) -> Meta {
        let types = KINDS.iter().filter(|it| it.0 == self.kind);
        let special = SPECIAL_BITS.iter().filter(|(_, go)| self.mode & go != 0);
        let bits = types
            .map(|it| it.1.as_raw_mode())
            .chain(special.map(|it| it.0));
        let attribute = |it: &Attribute| {
            let value = it.value.as_ref().map(|value| value.0.clone());
            (
                as_bytes(&it.name, &it.holdfast_name).into(),
                value.unwrap_or_default(),
            )
        };
        Meta {
            uid: self.uid,
            gid: self.gid,
            mode: bits.fold(self.mode & 0o777, |mode, bit| mode | bit),
            accessed: seconds_and_rest(self.atime),
            modified: seconds_and_rest(self.mtime),
            attributes: self.extended_attributes.iter().map(attribute).collect(),
        }
    }

    pub fn target(&self) -> &[u8] {
        as_bytes(&self.linktarget, &self.linktarget_raw)
    }

    pub fn set_target(&mut self, target: &[u8]) {
        (self.linktarget, self.linktarget_raw) = as_text(target.into());
    }

    /// What tells the names of its inode from those of others, if it has several.
    pub fn shared_inode(&self) -> Option<(u64, u64)> {
        (self.links > 1 && self.kind != Kind::Dir).then_some((self.device_id, self.inode))
    }

    /// The numbers come from the first name, so they stay as they are when the volume moves.
    pub fn share_inode(&mut self, first_path: &[u8], names: u64) {
        (self.device_id, self.inode) = inode_of(first_path);
        self.links = names;
    }

    /// Whether its inode has several names, of which this path is the first.
    pub fn is_first_name(&self, path: &[u8]) -> bool {
        self.shared_inode() == Some(inode_of(path))
    }

    pub fn take_holes(&mut self) -> Holes {
        Holes(
            self.holdfast_holes
                .take()
                .map(|map| map.0)
                .unwrap_or_default(),
        )
    }

    pub fn set_holes(&mut self, holes: Holes) {
        self.holdfast_holes = (!holes.0.is_empty()).then_some(Bytes(holes.0));
    }

    /// The room that a restore needs for the entry itself.
    pub fn own_room(&self) -> u64 {
        let length = |it: &Attribute| {
            as_bytes(&it.name, &it.holdfast_name).len()
                + it.value.as_ref().map_or(0, |value| value.0.len())
        };
        PAGE + self.extended_attributes.iter().map(length).sum::<usize>() as u64
    }

    /// Of the entry and all that it holds.
    pub fn totals(&self) -> Totals {
        let holes = self.holdfast_holes.as_ref().map_or(&[][..], |map| &map.0);
        let mut totals = self.holdfast_totals.unwrap_or_default();
        totals.add(Totals {
            bytes: self
                .own_room()
                .saturating_add(Holes::room(holes, self.size)),
            files: 1,
            ..Totals::default()
        });
        totals
    }
}

fn inode_of(first_path: &[u8]) -> (u64, u64) {
    let digest = Id::of(first_path).0;
    let words = digest.as_chunks().0;
    (u64::from_le_bytes(words[1]), u64::from_le_bytes(words[0]))
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// The bytes come along only if the text is not exact.
fn as_text(bytes: Vec<u8>) -> (String, Option<Bytes>) {
    match String::from_utf8(bytes) {
        Ok(text) => (text, None),
        Err(error) => (
            String::from_utf8_lossy(error.as_bytes()).into(),
            Some(Bytes(error.into_bytes())),
        ),
    }
}

fn as_bytes<'a>(text: &'a str, exact: &'a Option<Bytes>) -> &'a [u8] {
    exact.as_ref().map_or(text.as_bytes(), |bytes| &bytes.0)
}

fn timestamp((seconds, nanoseconds): (i64, u32)) -> Timestamp {
    let seconds = seconds.clamp(*SECONDS.start(), *SECONDS.end());
    let since_epoch = i128::from(seconds) * NANOSECONDS + i128::from(nanoseconds);
    Timestamp::from_nanosecond(since_epoch).unwrap_or_default()
}

fn seconds_and_rest(time: Timestamp) -> (i64, u32) {
    let since_epoch = time.as_nanosecond();
    (
        since_epoch.div_euclid(NANOSECONDS) as i64,
        since_epoch.rem_euclid(NANOSECONDS) as u32,
    )
}

fn write_name<S: Serializer>(name: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&quote(name))
}

fn read_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    let text = String::deserialize(deserializer)?;
    unquote(&text).ok_or_else(|| de::Error::custom("a name with a broken escape"))
}

fn read_attributes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Attribute>, D::Error> {
    bounded::list(deserializer, MOST_ATTRIBUTES)
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = STANDARD.decode(String::deserialize(deserializer)?);
        bytes.map(Self).map_err(de::Error::custom)
    }
}
