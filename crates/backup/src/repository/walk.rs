//! Finding every blob below some trees.

use super::format::text;
use crate::error::Result;
use crate::id::Id;
use serde::Deserialize;
use std::collections::HashSet;

/// All that a tree refers to.
#[derive(Deserialize)]
pub struct Tree {
    #[serde(deserialize_with = "text::or_empty")]
    nodes: Vec<Node>,
}

#[derive(Deserialize)]
struct Node {
    #[serde(default, deserialize_with = "text::or_empty")]
    content: Vec<Id>,
    subtree: Option<Id>,
}

impl Tree {
    pub fn parse(id: Id, json: &[u8]) -> Result<Self> {
        text::from_json(&format!("tree {id}"), json)
    }

    pub fn data(&self) -> impl Iterator<Item = Id> {
        self.nodes.iter().flat_map(|node| &node.content).copied()
    }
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

    pub fn descend(&mut self, tree: &Tree) {
        let subtrees = tree.nodes.iter().filter_map(|node| node.subtree);
        subtrees.for_each(|subtree| self.add(subtree));
    }

    fn add(&mut self, tree: Id) {
        if self.seen.insert(tree) {
            self.waiting.push(tree);
        }
    }
}
