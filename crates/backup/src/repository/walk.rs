//! Finding every blob below some trees.

use super::format::blob::BlobKind;
use super::format::nodes::Nodes;
use super::format::text;
use crate::error::Result;
use crate::id::Id;
use serde::Deserialize;
use std::collections::HashSet;

/// All that a node refers to.
#[derive(Deserialize)]
struct Node {
    #[serde(default, deserialize_with = "text::or_empty")]
    content: Vec<Id>,
    subtree: Option<Id>,
}

/// Gives each tree once and does not recurse, so that no depth or sharing of trees can make it overflow or run on.
pub struct Walk {
    waiting: Vec<Id>,
    seen: HashSet<Id>,
}

impl Walk {
    pub fn new(roots: &[Id]) -> Self {
        let mut walk = Self {
            waiting: Vec::new(),
            seen: HashSet::new(),
        };
        roots.iter().for_each(|root| walk.add(*root));
        walk
    }

    pub fn next_tree(&mut self) -> Option<Id> {
        self.waiting.pop()
    }

    /// Shows `is_listed` each blob that the tree refers to, and goes on only to the subtrees for which it holds.
    ///
    /// So the walk never holds more trees than the index does, whatever ids a tree makes up.
    pub fn descend(
        &mut self,
        tree: Id,
        json: Vec<u8>,
        mut is_listed: impl FnMut(BlobKind, Id) -> Result<bool>,
    ) -> Result<()> {
        let damaged = |cause| text::unexpected(&format!("tree {tree}"), &cause);
        let mut nodes = Nodes::new(json).map_err(damaged)?;
        while let Some(node) = nodes.take::<Node>().map_err(damaged)? {
            for id in node.content {
                is_listed(BlobKind::Data, id)?;
            }
            if let Some(subtree) = node.subtree
                && is_listed(BlobKind::Tree, subtree)?
            {
                self.add(subtree);
            }
        }
        Ok(())
    }

    fn add(&mut self, tree: Id) {
        if self.seen.insert(tree) {
            self.waiting.push(tree);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_only_the_trees_that_are_listed() {
        let [listed, made_up] = [b"a", b"b"].map(|name| Id::of(name));
        let json = serde_json::json!({"nodes": [{}, {"subtree": made_up}, {"subtree": listed}]});
        let mut walk = Walk::new(&[]);
        walk.descend(listed, json.to_string().into(), |_, id| Ok(id == listed))
            .unwrap();
        assert_eq!(walk.waiting, [listed]);
        assert_eq!(walk.seen.len(), 1);
    }
}
