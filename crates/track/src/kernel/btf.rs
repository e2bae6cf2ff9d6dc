//! Finds the offsets of fields in the running kernel's own description of its types.

use std::io;

const MAGIC: u16 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;

pub struct Btf {
    /// The kernel's, and then a module's, whose types and names are numbered on from the kernel's.
    parts: Vec<Part>,
}

struct Part {
    bytes: Vec<u8>,
    /// Where each type begins.
    types: Vec<u32>,
    names: std::ops::Range<usize>,
}

#[derive(Clone, Copy)]
struct Type<'a>(&'a [u8]);

fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

impl Type<'_> {
    fn kind(self) -> Option<u32> {
        Some(word(self.0, 4)? >> 24 & 0x1f)
    }

    fn members(self) -> Option<usize> {
        Some(word(self.0, 4)? as usize & 0xffff)
    }

    /// Nothing for a kind that is newer than this code.
    fn length(self) -> Option<usize> {
        let tail = match self.kind()? {
            2 | 7..=12 | 16 | 18 => 0,
            1 | 14 | 17 => 4,
            3 => 12,
            6 | 13 => 8 * self.members()?,
            STRUCT | UNION | 15 | 19 => 12 * self.members()?,
            _ => return None,
        };
        Some(12 + tail)
    }
}

impl Part {
    fn parse(bytes: Vec<u8>) -> Option<Self> {
        if bytes.first_chunk() != Some(&MAGIC.to_ne_bytes()) {
            return None;
        }
        let section = |at| {
            let start = word(&bytes, 4)? as usize + word(&bytes, at)? as usize;
            Some(start..start + word(&bytes, at + 4)? as usize)
        };
        let mut unread = section(8)?;
        let names = section(16)?;
        let mut types = Vec::new();
        while !unread.is_empty() {
            types.push(unread.start as u32);
            unread.start += Type(bytes.get(unread.start..)?).length()?;
        }
        Some(Self {
            bytes,
            types,
            names,
        })
    }

    fn read(name: &str) -> io::Result<Self> {
        let path = format!("/sys/kernel/btf/{name}");
        let bytes = std::fs::read(&path)
            .map_err(|error| io::Error::new(error.kind(), format!("{path}: {error}")))?;
        Self::parse(bytes).ok_or_else(|| io::Error::other(format!("{path} has an unknown format")))
    }
}

impl Btf {
    pub fn check_present() -> io::Result<()> {
        let missing = |_| io::Error::other("it was built without CONFIG_DEBUG_INFO_BTF");
        std::fs::metadata("/sys/kernel/btf/vmlinux")
            .map(drop)
            .map_err(missing)
    }

    pub fn of_kernel() -> io::Result<Self> {
        Self::check_present()?;
        Ok(Self {
            parts: vec![Part::read("vmlinux")?],
        })
    }

    /// A driver that is built in has no types of its own.
    pub fn add_module(&mut self, name: &str) -> io::Result<()> {
        match Part::read(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            part => self.parts.push(part?),
        }
        Ok(())
    }

    fn types(&self) -> impl Iterator<Item = Type<'_>> {
        self.parts.iter().flat_map(|part| {
            let starts = part.types.iter();
            starts.map(|start| Type(&part.bytes[*start as usize..]))
        })
    }

    fn by_id(&self, id: u32) -> Option<Type<'_>> {
        self.types().nth((id as usize).checked_sub(1)?)
    }

    fn name(&self, offset: u32) -> Option<&[u8]> {
        let mut offset = offset as usize;
        for part in &self.parts {
            let names = part.bytes.get(part.names.clone())?;
            if offset < names.len() {
                return names[offset..].split(|byte| *byte == 0).next();
            }
            offset -= names.len();
        }
        None
    }

    /// It also looks into members that have no name.
    fn find_member(&self, outer: Type, wanted: &str) -> Option<u32> {
        if !matches!(outer.kind()?, STRUCT | UNION) {
            return None;
        }
        (0..outer.members()?).find_map(|index| {
            let member = outer.0.get(12 + 12 * index..)?;
            let offset = (word(member, 8)? & 0xff_ffff) / 8;
            match self.name(word(member, 0)?)? {
                b"" => Some(offset + self.find_member(self.by_id(word(member, 4)?)?, wanted)?),
                name => (name == wanted.as_bytes()).then_some(offset),
            }
        })
    }

    pub fn offset(&self, structure: &str, field: &str) -> io::Result<i32> {
        let is_wanted = |it: &Type| {
            let name = || self.name(word(it.0, 0)?);
            it.kind() == Some(STRUCT) && name() == Some(structure.as_bytes())
        };
        let mut candidates = self.types().filter(is_wanted);
        let offset = candidates.find_map(|outer| self.find_member(outer, field));
        let missing = || io::Error::other(format!("its {structure} has no {field}"));
        offset.map(|offset| offset as i32).ok_or_else(missing)
    }
}
