//! The messages of version 1 of the protocol. Integers are little-endian; byte strings follow their length.
//!
//! No message holds a path. An entry is named within the folder that was last entered, by a name that is checked
//! as it is decoded, and a hard link's first name is a list of such names.
//!
//! The first release ignores what follows a request, and gets none of the messages that it lacks: those go only to a
//! receiver whose request was followed by `Following`.

use crate::blocks::BLOCK;
use crate::error::{Error, Result};
use crate::frame::Encode;
use crate::meta::{Digest, Meta};
use holdfast_track::Checkpoint;
use std::ops::Range;

/// How still the source must be. The engine only carries it: the sender's caller sees to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    Draft,
    Final,
    Consistent,
    BestEffort,
}

/// The receiver's first message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub demand: Demand,
    /// The target has just had a whole pass, so this one should be short.
    pub drafted: bool,
}

/// The receiver can take a tracked pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Following {
    /// The scan whose changes it holds, whole and on stable storage.
    pub since: Option<Checkpoint>,
}

/// What the receiver is to list. A folder's entries, and a part's ranges, follow it until `End`.
#[derive(Clone, Debug, PartialEq)]
pub enum Wanted {
    Folder(Vec<u8>),
    /// The entry and all beneath it.
    Whole(Vec<u8>),
    Part(Vec<u8>),
    Range(Range<u64>),
    /// Only whether there is such an entry.
    Name(Vec<u8>),
    End,
}

/// What the receiver holds. A folder's entries, and a file's blocks, follow it until `End`.
#[derive(Clone, Debug, PartialEq)]
pub enum Held {
    Folder(Vec<u8>),
    File {
        name: Vec<u8>,
        size: u64,
        meta: Digest,
    },
    /// Anything that is simply made again: a symlink, a special file, or a further name of a file.
    Other(Vec<u8>),
    Block {
        offset: u64,
        hash: Digest,
    },
    End,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change<'a> {
    Accept {
        image: bool,
    },
    Refuse {
        message: &'a [u8],
        lasting: bool,
    },
    Enter {
        name: &'a [u8],
        create: bool,
    },
    Leave(Meta),
    Remove(&'a [u8]),
    Open {
        name: &'a [u8],
        create: bool,
    },
    /// Opens the reflinked file that a sender in this process has set aside.
    Adopt(&'a [u8]),
    Data {
        offset: u64,
        bytes: &'a [u8],
    },
    /// Empties the block at this offset.
    Clear(u64),
    Close {
        size: u64,
        meta: Meta,
    },
    Symlink {
        name: &'a [u8],
        to: &'a [u8],
        meta: Meta,
    },
    Special {
        name: &'a [u8],
        device: u64,
        meta: Meta,
    },
    HardLink {
        name: &'a [u8],
        first: Vec<&'a [u8]>,
    },
    Progress {
        done: u64,
        total: u64,
        files: u64,
    },
    /// The pass is whole. It is exact if the source held still throughout.
    Seal {
        exact: bool,
    },
    /// Before `Accept`: the pass follows this scan. If it is scoped, what is wanted of the root comes next.
    Scanned {
        checkpoint: Checkpoint,
        is_scoped: bool,
    },
    Scope(Wanted),
    /// Before `Accept`: why more is compared than changed.
    Caveat(&'a [u8]),
}

impl<'a> Change<'a> {
    /// The entry of the current folder that it is about, if any.
    pub fn entry_name(&self) -> Option<&'a [u8]> {
        match *self {
            Self::Enter { name, .. }
            | Self::Open { name, .. }
            | Self::Adopt(name)
            | Self::Remove(name)
            | Self::Symlink { name, .. }
            | Self::Special { name, .. }
            | Self::HardLink { name, .. } => Some(name),
            _ => None,
        }
    }
}

struct Out<'a>(&'a mut Vec<u8>);

impl Out<'_> {
    fn byte(self, value: u8) -> Self {
        self.raw(&[value])
    }

    fn raw(self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn word(self, value: u32) -> Self {
        self.raw(&value.to_le_bytes())
    }

    fn long(self, value: u64) -> Self {
        self.raw(&value.to_le_bytes())
    }

    fn bytes(self, bytes: &[u8]) -> Self {
        self.word(bytes.len() as u32).raw(bytes)
    }

    fn wanted(self, wanted: &Wanted) -> Self {
        match wanted {
            Wanted::Folder(name) => self.byte(1).bytes(name),
            Wanted::Whole(name) => self.byte(2).bytes(name),
            Wanted::Part(name) => self.byte(3).bytes(name),
            Wanted::Range(range) => self.byte(4).long(range.start).long(range.end),
            Wanted::Name(name) => self.byte(5).bytes(name),
            Wanted::End => self.byte(6),
        }
    }

    fn meta(self, meta: &Meta) -> Self {
        let mut out = self.word(meta.uid).word(meta.gid).word(meta.mode);
        for (seconds, nanoseconds) in [meta.accessed, meta.modified] {
            out = out.long(seconds as u64).word(nanoseconds);
        }
        out = out.word(meta.attributes.len() as u32);
        for (name, value) in &meta.attributes {
            out = out.bytes(name).bytes(value);
        }
        out
    }
}

impl Encode for Meta {
    fn encode(&self, out: &mut Vec<u8>) {
        Out(out).meta(self);
    }
}

impl Encode for Request {
    fn encode(&self, out: &mut Vec<u8>) {
        Out(out).byte(self.demand as u8).byte(self.drafted.into());
    }
}

impl Encode for Following {
    fn encode(&self, out: &mut Vec<u8>) {
        match self.since {
            None => Out(out).byte(1),
            Some(Checkpoint(bytes)) => Out(out).byte(2).raw(&bytes),
        };
    }
}

impl Encode for Wanted {
    fn encode(&self, out: &mut Vec<u8>) {
        Out(out).wanted(self);
    }
}

impl Encode for Held {
    fn encode(&self, out: &mut Vec<u8>) {
        let out = Out(out);
        match self {
            Self::Folder(name) => out.byte(1).bytes(name),
            Self::File { name, size, meta } => out.byte(2).bytes(name).long(*size).raw(meta),
            Self::Other(name) => out.byte(3).bytes(name),
            Self::Block { offset, hash } => out.byte(4).long(*offset).raw(hash),
            Self::End => out.byte(5),
        };
    }
}

impl Encode for Change<'_> {
    fn encode(&self, out: &mut Vec<u8>) {
        let out = Out(out);
        match self {
            Self::Accept { image } => out.byte(1).byte((*image).into()),
            Self::Refuse { message, lasting } => out.byte(2).bytes(message).byte((*lasting).into()),
            Self::Enter { name, create } => out.byte(3).bytes(name).byte((*create).into()),
            Self::Leave(meta) => out.byte(4).meta(meta),
            Self::Remove(name) => out.byte(5).bytes(name),
            Self::Open { name, create } => out.byte(6).bytes(name).byte((*create).into()),
            Self::Adopt(name) => out.byte(7).bytes(name),
            Self::Data { offset, bytes } => out.byte(8).long(*offset).bytes(bytes),
            Self::Clear(offset) => out.byte(9).long(*offset),
            Self::Close { size, meta } => out.byte(10).long(*size).meta(meta),
            Self::Symlink { name, to, meta } => out.byte(11).bytes(name).bytes(to).meta(meta),
            Self::Special { name, device, meta } => {
                out.byte(12).bytes(name).long(*device).meta(meta)
            }
            Self::HardLink { name, first } => {
                let head = out.byte(13).bytes(name).word(first.len() as u32);
                first.iter().fold(head, |out, part| out.bytes(part))
            }
            Self::Progress { done, total, files } => {
                out.byte(14).long(*done).long(*total).long(*files)
            }
            Self::Seal { exact } => out.byte(15).byte((*exact).into()),
            Self::Scanned {
                checkpoint,
                is_scoped,
            } => out.byte(16).raw(&checkpoint.0).byte((*is_scoped).into()),
            Self::Scope(wanted) => out.byte(17).wanted(wanted),
            Self::Caveat(text) => out.byte(18).bytes(text),
        };
    }
}

/// The rest of a frame.
pub struct Input<'a>(pub &'a [u8]);

const CUT_SHORT: Error = Error::Protocol("a message that is cut short");
const UNKNOWN: Error = Error::Protocol("an unknown message");

impl<'a> Input<'a> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(*head)
    }

    fn byte(&mut self) -> Result<u8> {
        self.array().map(u8::from_le_bytes)
    }

    fn flag(&mut self) -> Result<bool> {
        Ok(self.byte()? != 0)
    }

    fn word(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn long(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn offset(&mut self) -> Result<u64> {
        let offset = self.long()?;
        if offset > i64::MAX as u64 {
            Err(Error::Protocol("an offset past the end of any file"))
        } else {
            Ok(offset)
        }
    }

    fn block(&mut self) -> Result<u64> {
        let offset = self.offset()?;
        if offset % BLOCK == 0 {
            Ok(offset)
        } else {
            Err(Error::Protocol("a block that is out of line"))
        }
    }

    fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.word()? as usize;
        let (head, rest) = self.0.split_at_checked(length).ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(head)
    }

    fn name(&mut self) -> Result<&'a [u8]> {
        match self.bytes()? {
            b"" | b"." | b".." => Err(Error::Protocol(
                "a name that is empty or leads out of its folder",
            )),
            name if name.len() > 1024 || name.contains(&b'/') || name.contains(&0) => {
                Err(Error::Protocol("a name that is not a single file name"))
            }
            name => Ok(name),
        }
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.word()?).map(|_| item(self)).collect()
    }

    fn time(&mut self) -> Result<(i64, u32)> {
        let seconds = self.long()? as i64;
        let nanoseconds = self.word()?;
        if nanoseconds >= 1_000_000_000 {
            return Err(Error::Protocol("an impossible time"));
        }
        Ok((seconds, nanoseconds))
    }

    fn id(&mut self) -> Result<u32> {
        match self.word()? {
            u32::MAX => Err(Error::Protocol("an impossible owner")),
            id => Ok(id),
        }
    }

    fn meta(&mut self) -> Result<Meta> {
        Ok(Meta {
            uid: self.id()?,
            gid: self.id()?,
            mode: self.word()?,
            accessed: self.time()?,
            modified: self.time()?,
            attributes: self
                .list(|input| Ok((input.bytes()?.to_vec(), input.bytes()?.to_vec())))?,
        })
    }

    pub fn request(&mut self) -> Result<Request> {
        let demands = [
            Demand::Draft,
            Demand::Final,
            Demand::Consistent,
            Demand::BestEffort,
        ];
        Ok(Request {
            demand: *demands.get(usize::from(self.byte()?)).ok_or(UNKNOWN)?,
            drafted: self.flag()?,
        })
    }

    /// Nothing from a receiver that says nothing, or something newer than this code.
    pub fn following(&mut self) -> Option<Following> {
        let since = match self.byte().ok()? {
            1 => None,
            2 => Some(Checkpoint(self.array().ok()?)),
            _ => return None,
        };
        Some(Following { since })
    }

    pub fn wanted(&mut self) -> Result<Wanted> {
        Ok(match self.byte()? {
            1 => Wanted::Folder(self.name()?.into()),
            2 => Wanted::Whole(self.name()?.into()),
            3 => Wanted::Part(self.name()?.into()),
            4 => Wanted::Range(self.block()?..self.block()?),
            5 => Wanted::Name(self.name()?.into()),
            6 => Wanted::End,
            _ => return Err(UNKNOWN),
        })
    }

    pub fn held(&mut self) -> Result<Held> {
        Ok(match self.byte()? {
            1 => Held::Folder(self.name()?.into()),
            2 => Held::File {
                name: self.name()?.into(),
                size: self.offset()?,
                meta: self.array()?,
            },
            3 => Held::Other(self.name()?.into()),
            4 => Held::Block {
                offset: self.block()?,
                hash: self.array()?,
            },
            5 => Held::End,
            _ => return Err(UNKNOWN),
        })
    }

    pub fn change(&mut self) -> Result<Change<'a>> {
        Ok(match self.byte()? {
            1 => Change::Accept {
                image: self.flag()?,
            },
            2 => Change::Refuse {
                message: self.bytes()?,
                lasting: self.flag()?,
            },
            3 => Change::Enter {
                name: self.name()?,
                create: self.flag()?,
            },
            4 => Change::Leave(self.meta()?),
            5 => Change::Remove(self.name()?),
            6 => Change::Open {
                name: self.name()?,
                create: self.flag()?,
            },
            7 => Change::Adopt(self.name()?),
            8 => Change::Data {
                offset: self.offset()?,
                bytes: self.bytes()?,
            },
            9 => Change::Clear(self.block()?),
            10 => Change::Close {
                size: self.offset()?,
                meta: self.meta()?,
            },
            11 => Change::Symlink {
                name: self.name()?,
                to: self.bytes()?,
                meta: self.meta()?,
            },
            12 => Change::Special {
                name: self.name()?,
                device: self.long()?,
                meta: self.meta()?,
            },
            13 => Change::HardLink {
                name: self.name()?,
                first: self.list(Self::name)?,
            },
            14 => Change::Progress {
                done: self.long()?,
                total: self.long()?,
                files: self.long()?,
            },
            15 => Change::Seal {
                exact: self.flag()?,
            },
            16 => Change::Scanned {
                checkpoint: Checkpoint(self.array()?),
                is_scoped: self.flag()?,
            },
            17 => Change::Scope(self.wanted()?),
            18 => Change::Caveat(self.bytes()?),
            _ => return Err(UNKNOWN),
        })
    }
}
