//! Makes a new tree from an old one and a patch. It holds only the folders from the root down to the present entry.

use super::failure::from_engine;
use super::holes::PAGE;
use super::listing::{Listing, ListingWriter, damaged, top_node};
use super::memory::{self, MOST_MEMORY};
use super::node::{DATA, Kind, Node, Totals};
use super::segments::{Segments, out_of_place};
use crate::error::{Error, Result};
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
    /// By its first path, each inode with names still to come.
    linked: HashMap<Vec<u8>, Linked>,
    linked_bytes: usize,
    /// Of the innermost folder, with a slash after each name.
    path: Vec<u8>,
    /// For the new lists and the links. The old lists may take as much again.
    most_memory: usize,
    merged: Option<Merged>,
}

struct Linked {
    node: Node,
    to_come: u64,
    bytes: usize,
}

struct Folder {
    name: Vec<u8>,
    old: Listing,
    new: ListingWriter,
    totals: Totals,
    /// Of the old lists, from the root down to this one.
    old_bytes: usize,
    /// Of the new lists above this one, which cannot grow while it is open.
    outer_bytes: usize,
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
            linked_bytes: 0,
            path: Vec::new(),
            most_memory: MOST_MEMORY,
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
        self.apply(change)?;
        let lists = self.folders.last().map_or(0, Folder::new_bytes);
        self.check_memory(lists + self.linked_bytes)
    }

    fn check_memory(&self, bytes: usize) -> Result<()> {
        if bytes > self.most_memory {
            return Err(Error::Failed(format!(
                "the lists of nested folders and the hard links take more than {} MiB of memory at {:?}; move large files and folders apart, or use fewer hard links",
                self.most_memory >> 20,
                format!("/{:.300}", String::from_utf8_lossy(&self.path))
            )));
        }
        Ok(())
    }

    fn apply(&mut self, change: Change) -> Result<()> {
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
            Some(name) => {
                let folder = self.folders.last_mut().ok_or_else(out_of_place)?;
                folder.pass_to(&self.path, Some(name))?
            }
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

    fn enter(&mut self, name: &[u8], old: Option<Node>) -> Result<()> {
        let subtree = old
            .map(|old| old.subtree.ok_or_else(out_of_place))
            .transpose()?;
        let old = match subtree {
            Some(subtree) => Listing::load(self.blobs, subtree)?,
            None => Listing::default(),
        };
        let outer = self.folders.last();
        let old_bytes = outer.map_or(0, |outer| outer.old_bytes) + old.bytes();
        if let Some(subtree) = subtree.filter(|_| old_bytes > self.most_memory) {
            return Err(damaged(
                subtree,
                "it lies in more folders than fit in memory",
            ));
        }
        if outer.is_some() {
            self.path.extend([name, b"/"].concat());
        }
        self.folders.push(Folder {
            name: name.into(),
            old,
            new: ListingWriter::new(),
            totals: Totals::default(),
            old_bytes,
            outer_bytes: outer.map_or(0, Folder::new_bytes),
        });
        Ok(())
    }

    fn leave(&mut self, meta: Meta) -> Result<()> {
        let mut folder = self.folders.pop().ok_or_else(out_of_place)?;
        folder.pass_to(&self.path, None)?;
        drop(folder.old);
        // A restore holds each list whole, and also opens the folders that have not changed.
        folder.totals.lists = folder.totals.lists.saturating_add(folder.new.bytes());
        self.check_memory(folder.totals.lists.saturating_add(folder.totals.links))?;
        self.path
            .truncate(self.path.len().saturating_sub(folder.name.len() + 1));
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
        let folder = self.folders.last_mut().ok_or_else(out_of_place)?;
        let Some(names) = self.names.take() else {
            return folder.put(&node, node.totals());
        };
        let path = [&self.path[..], &node.name].concat();
        node.share_inode(&path, names);
        let before = folder.new.bytes();
        folder.put(&node, totals_in(&self.path, &node))?;
        // What a node points to takes about as much as its text.
        let bytes = size_of::<Linked>() + memory::for_link(&path) + folder.new.bytes() - before;
        self.linked_bytes += bytes;
        let to_come = names.saturating_sub(1);
        self.linked.insert(
            path,
            Linked {
                node,
                to_come,
                bytes,
            },
        );
        Ok(())
    }

    /// restic repeats the whole node under each name. A patch has all names of an inode, so none is left behind.
    fn put_link(&mut self, name: &[u8], first: &[u8]) -> Result<()> {
        let linked = self.linked.get_mut(first).ok_or_else(out_of_place)?;
        linked.node.name = name.into();
        let folder = self.folders.last_mut().ok_or_else(out_of_place)?;
        let totals = Totals {
            bytes: PAGE,
            files: 1,
            ..Totals::default()
        };
        folder.put(&linked.node, totals)?;
        linked.to_come = linked.to_come.saturating_sub(1);
        if linked.to_come == 0 {
            self.linked_bytes -= linked.bytes;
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
    fn new_bytes(&self) -> usize {
        self.outer_bytes + self.new.bytes()
    }

    /// Carries over the old entries that sort before the name, or all that are left. Takes the one of that name.
    fn pass_to(&mut self, path: &[u8], name: Option<&[u8]>) -> Result<Option<Node>> {
        let is_due = |next: &[u8]| name.is_none_or(|name| next <= name);
        while self.old.next_name().is_some_and(is_due) {
            match self.old.take()? {
                Some(node) if Some(&node.name[..]) != name => {
                    self.put(&node, totals_in(path, &node))?
                }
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

/// With what a restore remembers of the node, which depends on its path.
fn totals_in(folder: &[u8], node: &Node) -> Totals {
    let mut totals = node.totals();
    if node.shared_inode().is_some() {
        let path = [folder, &node.name].concat();
        if node.is_first_name(&path) {
            totals.links = memory::for_link(&path);
        }
    }
    totals
}

fn node_of(name: &[u8], meta: Meta) -> Result<Node> {
    Node::new(name, meta).ok_or_else(out_of_place)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::empty_repository;

    /// Its place in a list takes about 11 kB.
    const SPARSE: u64 = 100 << 20;

    fn meta(mode: u32) -> Meta {
        Meta {
            mode,
            ..Meta::default()
        }
    }

    fn file(name: &[u8], size: u64) -> Vec<Change<'_>> {
        let meta = meta(0o100_600);
        vec![
            Change::Open { name, create: true },
            Change::Close { size, meta },
        ]
    }

    fn enter(name: &[u8]) -> Vec<Change<'_>> {
        vec![Change::Enter { name, create: true }]
    }

    fn leave() -> Vec<Change<'static>> {
        vec![Change::Leave(meta(0o40_700))]
    }

    /// Gives the tree, if the patch reaches its end.
    fn run(blobs: &Blobs, base: Option<Id>, patch: Vec<Vec<Change>>) -> Result<Option<Id>> {
        let mut merger = Merger::new(blobs, base, false)?;
        merger.most_memory = 30_000;
        patch
            .into_iter()
            .flatten()
            .try_for_each(|change| merger.take(change))?;
        Ok(merger.merged.map(|merged| merged.tree))
    }

    #[track_caller]
    fn assert_too_much(outcome: Result<Option<Id>>) {
        let error = outcome.unwrap_err();
        assert!(error.to_string().contains("MiB of memory"), "{error}");
    }

    #[test]
    fn nested_lists_count_together_even_if_they_have_not_changed() {
        let (_folder, store, key) = empty_repository();
        let blobs = &Blobs::open(store, &key).unwrap();
        let large = || file(b"a", SPARSE);
        assert_too_much(run(
            blobs,
            None,
            vec![large(), enter(b"b"), large(), enter(b"b"), large()],
        ));

        let nest = |name| vec![enter(name), large(), enter(b"b"), large(), leave(), leave()];
        let side_by_side = [nest(b"b"), nest(b"c"), vec![leave()]]
            .into_iter()
            .flatten();
        let base = run(blobs, None, side_by_side.collect()).unwrap();
        run(blobs, base, vec![file(b"z", 0), leave()])
            .unwrap()
            .unwrap();
        assert_too_much(run(blobs, base, vec![file(b"z", SPARSE), leave()]));
    }

    #[test]
    fn hard_links_count_while_they_wait_and_in_the_tree() {
        let (_folder, store, key) = empty_repository();
        let blobs = &Blobs::open(store, &key).unwrap();
        let first = |name, size| {
            vec![
                enter(name),
                vec![Change::Names(2)],
                file(b"a", size),
                leave(),
            ]
        };
        let waiting = [first(b"a", SPARSE), first(b"b", SPARSE)]
            .into_iter()
            .flatten();
        assert_too_much(run(blobs, None, waiting.collect()));

        let link = Change::HardLink {
            name: b"b",
            first: vec![b"a", b"a"],
        };
        let mut patch = first(b"a", 0);
        patch.extend([vec![link], leave()]);
        let base = run(blobs, None, patch).unwrap();
        let again = vec![Change::Enter {
            name: b"a",
            create: false,
        }];
        for patch in [vec![leave()], vec![again, leave(), leave()]] {
            let tree = run(blobs, base, patch).unwrap().unwrap();
            assert_eq!(
                top_node(blobs, tree).unwrap().totals().links,
                memory::for_link(b"a/a")
            );
        }
    }
}
