//! Reads messages, and checks all that could lead out of the target.

use super::{Change, Demand, Following, Form, Held, Request, Wanted};
use crate::blocks::BLOCK;
use crate::error::{Error, Result};
use crate::meta::Meta;
use holdfast_track::Checkpoint;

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
            form: Form::Compared,
        })
    }

    /// Nothing from a receiver that says nothing, or something newer than this code.
    pub fn following(&mut self) -> Option<Following> {
        let since = match self.byte().ok()? {
            1 => None,
            2 => Some(Checkpoint(self.array().ok()?)),
            _ => return None,
        };
        let form = match self.byte().ok()? {
            1 => Form::Compared,
            2 => Form::Patch,
            3 => Form::Instant(super::Party {
                number: self.long().ok()?,
                members: self.long().ok()?,
            }),
            _ => return None,
        };
        Some(Following { since, form })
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
            6 => Held::Pages {
                offset: self.block()?,
                hashes: self.bytes()?.as_chunks().0.into(),
            },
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
            19 => Change::Patched(Checkpoint(self.array()?)),
            20 => Change::Missed(self.bytes()?),
            21 => Change::ClearRange(self.offset()?..self.offset()?),
            22 => Change::Unchanged,
            23 => Change::Differed(self.long()?),
            24 => Change::DifferedAtRest(std::time::Duration::from_secs(self.long()?)),
            25 => Change::Names(self.long()?),
            _ => return Err(UNKNOWN),
        })
    }
}
