//! Writes messages.

use super::{Change, Following, Form, Held, Request, Wanted};
use crate::frame::Encode;
use crate::meta::Meta;
use holdfast_track::Checkpoint;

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
        let out = match self.since {
            None => Out(out).byte(1),
            Some(Checkpoint(bytes)) => Out(out).byte(2).raw(&bytes),
        };
        match self.form {
            Form::Compared => out.byte(1),
            Form::Patch => out.byte(2),
            Form::Instant(party) => out.byte(3).long(party.number).long(party.members),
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
            Self::Pages { offset, hashes } => {
                out.byte(6).long(*offset).bytes(hashes.as_flattened())
            }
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
            Self::Patched(checkpoint) => out.byte(19).raw(&checkpoint.0),
            Self::Missed(text) => out.byte(20).bytes(text),
            Self::ClearRange(range) => out.byte(21).long(range.start).long(range.end),
            Self::Unchanged => out.byte(22),
            Self::Differed(files) => out.byte(23).long(*files),
            Self::DifferedAtRest(rest) => out.byte(24).long(rest.as_secs()),
            Self::Names(count) => out.byte(25).long(*count),
        };
    }
}
