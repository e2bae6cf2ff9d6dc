//! The nodes of a tree, parsed one at a time. All at once they could take twenty times the memory of their text.

use serde::Deserialize;
use serde::de::{DeserializeOwned, Error};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Result};
use std::ops::Range;

#[derive(Default)]
pub struct Nodes {
    text: Vec<u8>,
    /// What is left between the list's brackets. Its syntax has been checked.
    unread: Range<usize>,
}

#[derive(Deserialize)]
struct Outline<'a> {
    #[serde(borrow)]
    nodes: &'a RawValue,
}

impl Nodes {
    pub fn new(text: Vec<u8>) -> Result<Self> {
        let list = serde_json::from_slice::<Outline>(&text)?.nodes.get();
        let start = list.as_ptr().addr() - text.as_ptr().addr();
        let unread = match list {
            "null" => 0..0,
            _ if list.starts_with('[') => start + 1..start + list.len() - 1,
            _ => return Err(Error::custom("its nodes are not a list")),
        };
        Ok(Self { text, unread })
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    pub fn take<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let rest = self.text[self.unread.clone()].trim_ascii_start();
        let rest = rest.strip_prefix(b",").unwrap_or(rest);
        let mut stream = Deserializer::from_slice(rest).into_iter();
        let node = stream.next().transpose()?;
        self.unread.start = self.unread.end - rest.len() + stream.byte_offset();
        Ok(node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_no_node_before_it_is_taken() {
        let mut nodes = Nodes::new(br#"{"a":[9], "nodes": [ [1] , [2,3],"bad" ]}"#.into()).unwrap();
        assert_eq!(nodes.take().unwrap(), Some(vec![1]));
        assert_eq!(nodes.take().unwrap(), Some(vec![2, 3]));
        assert!(nodes.take::<Vec<u8>>().is_err());
    }

    #[test]
    fn takes_only_a_list_or_null() {
        for empty in [r#"{"nodes":null}"#, r#"{"nodes":[]}"#, r#"{"nodes":[ ]}"#] {
            assert_eq!(
                Nodes::new(empty.into()).unwrap().take::<u8>().unwrap(),
                None
            );
        }
        for bad in [
            "{}",
            r#"{"nodes":1}"#,
            r#"{"nodes":[,1]}"#,
            r#"{"nodes":[1]"#,
        ] {
            assert!(Nodes::new(bad.into()).is_err(), "{bad}");
        }
    }
}
