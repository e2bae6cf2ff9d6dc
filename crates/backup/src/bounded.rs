//! Reading a list whose items take far more memory than their text does.

use serde::de::{Deserialize, Deserializer, Error, SeqAccess, Visitor};
use std::fmt;

pub fn list<'de, D, T>(deserializer: D, most: usize) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    let items = Vec::new();
    deserializer.deserialize_seq(List { items, most })
}

struct List<T> {
    items: Vec<T>,
    most: usize,
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
    type Value = Vec<T>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "a list of at most {} items", self.most)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Vec<T>, A::Error> {
        while let Some(item) = list.next_element()? {
            if self.items.len() == self.most {
                return Err(A::Error::invalid_length(self.most + 1, &self));
            }
            self.items.push(item);
        }
        Ok(self.items)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn refuses_one_item_too_many() {
        let read = |text| super::list::<_, u8>(&mut serde_json::Deserializer::from_str(text), 2);
        assert_eq!(read("[1,2]").unwrap(), [1, 2]);
        assert!(read("[1,2,3]").is_err());
    }
}
