//! Makes a new tree from an old one and a patch. It holds only the folders from the root down to the present entry.

use super::failure::from_engine;
use super::holes::PAGE;
use super::listing::{Listing, ListingWriter, top_node};
use super::node::{DATA, Kind, Node, Totals};
use super::segments::{Segments, out_of_place};
use crate::error::Result;
use crate::id::Id;
use crate::repository::Blobs;
use holdfast_copy::{Change, Meta};
use holdfast_track::BLOCK;
use std::collections::HashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Merged {
    /// A snapshot's top tree.
    pub tree: Id,
    /// The room that a restore needs: an image's length, or else the data without its holes and a block for each entry.
    pub bytes: u64,
    pub files: u64,
}

pub type Sink<'a> = dyn FnMut(Change) -> holdfast_copy::Result<()> + 'a;

/// `patch` gives the changes since `base`, as the engine exports them. Without a base it gives all of the volume.
pub fn merge(
    blobs: &Blobs,
    base: Option<Id>,
    is_image: bool,
    patch: impl FnOnce(&mut Sink) -> holdfast_copy::Result<()>,
) -> Result<Merged> {
    let mut merger = Merger::new(blobs, base, is_image)?;
    let mut failure = None;
    let given = patch(&mut |change| {
        merger.take(change).map_err(|error| {
            failure = Some(error);
            holdfast_copy::Error::Cancelled
        })
    });
    failure.map_or(given.map_err(from_engine), Err)?;
    merger.merged.ok_or_else(out_of_place)
}

struct Merger<'a> {
    blobs: &'a Blobs,
    /// From the root down. An image has none.
    folders: Vec<Folder>,
    file: Option<Segments<'a>>,
    /// How many names the entry has that is next to be finished, if it has several.
    names: Option<u64>,
    /// By its first path, each inode with names still to come, and how many those are.
    linked: HashMap<Vec<u8>, (Node, u64)>,
    merged: Option<Merged>,
}

struct Folder {
    name: Vec<u8>,
    old: Listing,
    new: ListingWriter,
    totals: Totals,
}

impl<'a> Merger<'a> {
    fn new(blobs: &'a Blobs, base: Option<Id>, is_image: bool) -> Result<Self> {
        let old = base.map(|base| top_node(blobs, base)).transpose()?;
        let mut merger = Self {
            blobs,
            folders: Vec::new(),
            file: None,
            names: None,
            linked: HashMap::new(),
            merged: None,
        };
        match old {
            Some(old) if is_image != (old.kind == Kind::File) => return Err(out_of_place()),
            _ if is_image => {
                merger.file = Some(Segments::new(blobs, old.unwrap_or_else(Node::image), true)?)
            }
            _ => merger.enter(DATA, old)?,
        }
        Ok(merger)
    }

    fn take(&mut self, change: Change) -> Result<()> {
        let Some(file) = &mut self.file else {
            return self.take_in_folder(change);
        };
        match change {
            Change::Data { offset, bytes } => file.write(offset, bytes),
            Change::Clear(offset) => file.clear(offset..offset + BLOCK),
            Change::ClearRange(bytes) => file.clear(bytes),
            Change::Close { size, meta } => self.close(size, meta),
            _ => Err(out_of_place()),
        }
    }

    fn take_in_folder(&mut self, change: Change) -> Result<()> {
        let old = match change.entry_name() {
            Some(name) => self.innermost()?.pass_to(Some(name))?,
            None => None,
        };
        let old_of = |kind| old.filter(|old| old.kind == kind).ok_or_else(out_of_place);
        match change {
            Change::Names(count) => self.names = Some(count),
            Change::Remove(_) => {}
            Change::Enter { name, create: true } => self.enter(name, None)?,
            Change::Enter { name, .. } => self.enter(name, Some(old_of(Kind::Dir)?))?,
            Change::Leave(meta) => self.leave(meta)?,
            Change::Open { name, create } => {
                let old = if create {
                    Node::named(name)
                } else {
                    old_of(Kind::File)?
                };
                self.file = Some(Segments::new(self.blobs, old, false)?);
            }
            Change::Symlink { name, to, meta } => {
                let mut node = node_of(name, meta)?;
                node.set_target(to);
                self.put(node)?;
            }
            Change::Special { name, device, meta } => {
                let mut node = node_of(name, meta)?;
                node.device = device;
                self.put(node)?;
            }
            Change::HardLink { name, first } => self.put_link(name, &first.join(&b'/'))?,
            _ => return Err(out_of_place()),
        }
        Ok(())
    }

    fn innermost(&mut self) -> Result<&mut Folder> {
        self.folders.last_mut().ok_or_else(out_of_place)
    }

    fn enter(&mut self, name: &[u8], old: Option<Node>) -> Result<()> {
        let old = match old {
            Some(old) => Listing::load(self.blobs, old.subtree.ok_or_else(out_of_place)?)?,
            None => Listing::default(),
        };
        self.folders.push(Folder {
            name: name.into(),
            old,
            new: ListingWriter::new(),
            totals: Totals::default(),
        });
        Ok(())
    }

    fn leave(&mut self, meta: Meta) -> Result<()> {
        let mut folder = self.folders.pop().ok_or_else(out_of_place)?;
        folder.pass_to(None)?;
        drop(folder.old);
        let mut node = node_of(&folder.name, meta)?;
        node.subtree = Some(folder.new.store(self.blobs)?);
        node.holdfast_totals = Some(folder.totals);
        if self.folders.is_empty() {
            return self.finish(&node, node.totals().bytes, folder.totals.files);
        }
        self.put(node)
    }

    fn close(&mut self, size: u64, meta: Meta) -> Result<()> {
        let file = self.file.take().ok_or_else(out_of_place)?;
        if self.folders.is_empty() {
            let mut node = Node::image();
            file.finish(size, &mut node)?;
            return self.finish(&node, size, 1);
        }
        let mut node = node_of(file.name(), meta)?;
        file.finish(size, &mut node)?;
        self.put(node)
    }

    fn put(&mut self, mut node: Node) -> Result<()> {
        if let Some(names) = self.names.take() {
            let folders = self.folders.iter().skip(1).map(|folder| &folder.name[..]);
            let path = folders
                .chain([&node.name[..]])
                .collect::<Vec<_>>()
                .join(&b'/');
            node.share_inode(&path, names);
            self.linked
                .insert(path, (node.clone(), names.saturating_sub(1)));
        }
        self.innermost()?.put(&node, node.totals())
    }

    /// restic repeats the whole node under each name. A patch has all names of an inode, so none is left behind.
    fn put_link(&mut self, name: &[u8], first: &[u8]) -> Result<()> {
        let (node, to_come) = self.linked.get_mut(first).ok_or_else(out_of_place)?;
        node.name = name.into();
        let folder = self.folders.last_mut().ok_or_else(out_of_place)?;
        folder.put(
            node,
            Totals {
                bytes: PAGE,
                files: 1,
            },
        )?;
        *to_come = to_come.saturating_sub(1);
        if *to_come == 0 {
            self.linked.remove(first);
        }
        Ok(())
    }

    fn finish(&mut self, top: &Node, bytes: u64, files: u64) -> Result<()> {
        let mut listing = ListingWriter::new();
        listing.put(top)?;
        let tree = listing.store(self.blobs)?;
        self.merged = Some(Merged { tree, bytes, files });
        Ok(())
    }
}

impl Folder {
    /// Carries over the old entries that sort before the name, or all that are left. Takes the one of that name.
    fn pass_to(&mut self, name: Option<&[u8]>) -> Result<Option<Node>> {
        let is_due = |next: &[u8]| name.is_none_or(|name| next <= name);
        while self.old.next_name().is_some_and(is_due) {
            match self.old.take()? {
                Some(node) if Some(&node.name[..]) != name => self.put(&node, node.totals())?,
                wanted => return Ok(wanted),
            }
        }
        Ok(None)
    }

    fn put(&mut self, node: &Node, totals: Totals) -> Result<()> {
        self.totals.add(totals);
        self.new.put(node)
    }
}

fn node_of(name: &[u8], meta: Meta) -> Result<Node> {
    Node::new(name, meta).ok_or_else(out_of_place)
}
