//! The blob that lists one folder. Its nodes are parsed and written one at a time, as a folder can have millions.

use super::node::{DATA, IMAGE, Kind, Node};
use crate::error::{Error, Result};
use crate::id::Id;
use crate::repository::format::nodes::Nodes;
use crate::repository::{BlobKind, Blobs};

/// About two million files, or 6 TiB of data in the files of one folder.
pub const LONGEST: usize = 448 << 20;

#[derive(Default)]
pub struct Listing {
    id: Option<Id>,
    unread: Nodes,
    next: Option<Node>,
}

pub fn damaged(tree: Id, problem: impl std::fmt::Display) -> Error {
    Error::damaged(format!("tree {}", tree.short()), format!("{problem:.300}"))
}

/// The folder or the image that a snapshot's top tree holds.
pub fn top_node(blobs: &Blobs, tree: Id) -> Result<Node> {
    let mut listing = Listing::load(blobs, tree)?;
    let is_ours = |node: &Node| {
        matches!(
            (&node.name[..], node.kind),
            (DATA, Kind::Dir) | (IMAGE, Kind::File)
        )
    };
    match (listing.take()?, listing.take()?) {
        (Some(node), None) if is_ours(&node) => Ok(node),
        _ => Err(damaged(
            tree,
            "it holds neither just the folder `data` nor just the file `image`",
        )),
    }
}

impl Listing {
    pub fn load(blobs: &Blobs, id: Id) -> Result<Self> {
        let text = blobs.read(BlobKind::Tree, id)?;
        let mut listing = Self {
            id: Some(id),
            unread: Nodes::new(text).map_err(|cause| damaged(id, cause.to_string()))?,
            next: None,
        };
        listing.next = listing.parse_next()?;
        Ok(listing)
    }

    pub fn bytes(&self) -> usize {
        self.unread.bytes()
    }

    pub fn next_name(&self) -> Option<&[u8]> {
        self.next.as_ref().map(|node| &node.name[..])
    }

    /// The names rise, so none comes twice.
    pub fn take(&mut self) -> Result<Option<Node>> {
        let following = self.parse_next()?;
        if let (Some(id), Some(this), Some(following)) = (self.id, &self.next, &following)
            && this.name >= following.name
        {
            return Err(damaged(id, "its names are out of order"));
        }
        Ok(std::mem::replace(&mut self.next, following))
    }

    fn parse_next(&mut self) -> Result<Option<Node>> {
        let Some(id) = self.id else {
            return Ok(None);
        };
        self.unread
            .take()
            .map_err(|cause| damaged(id, cause.to_string()))
    }
}

pub struct ListingWriter(Vec<u8>);

const OPENING: &[u8] = br#"{"nodes":["#;
const CLOSING: &[u8] = b"]}\n";

impl ListingWriter {
    pub fn new() -> Self {
        Self(OPENING.into())
    }

    /// As it would be stored.
    pub fn bytes(&self) -> usize {
        self.0.len() + CLOSING.len()
    }

    pub fn put(&mut self, node: &Node) -> Result<()> {
        if self.0.len() > OPENING.len() {
            self.0.push(b',');
        }
        serde_json::to_writer(&mut self.0, node)
            .map_err(|cause| Error::Failed(format!("cannot list a file: {cause}")))?;
        if self.0.len() > LONGEST {
            return Err(Error::Failed(format!(
                "the list of the folder that holds {:?} takes more than {} MiB; spread its files over several folders",
                String::from_utf8_lossy(&node.name),
                LONGEST >> 20
            )));
        }
        Ok(())
    }

    pub fn store(mut self, blobs: &Blobs) -> Result<Id> {
        self.0.extend(CLOSING);
        blobs.add(BlobKind::Tree, self.0)
    }
}
