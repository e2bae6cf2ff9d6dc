//! Where a file's bytes lie on its disk, and where two such maps differ.

use crate::changes::FARTHEST;
use std::io;
use std::ops::Range;

/// A run of a file that is not a hole, nor merely reserved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    pub bytes: Range<u64>,
    /// Nothing if its content can change in a way that its place does not show.
    pub place: Option<Place>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// What the address counts from: on btrfs an allocation and the transaction that wrote it, and else the device.
    pub origin: [u64; 2],
    pub address: u64,
}

/// Gives a file's extents in order.
pub trait Extents {
    fn next(&mut self) -> io::Result<Option<Extent>>;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Comparison {
    /// A hole both times.
    Empty,
    /// At this address both times.
    InPlace(u64),
    Different,
}

enum Content {
    Hole,
    Data(Option<Place>),
}

struct Cursor<'a> {
    extents: &'a mut dyn Extents,
    current: Option<Extent>,
}

impl<'a> Cursor<'a> {
    fn new(extents: &'a mut dyn Extents) -> io::Result<Self> {
        let current = extents.next()?;
        Ok(Self { extents, current })
    }

    /// What lies at `offset`, and where that ends.
    fn at(&mut self, offset: u64) -> io::Result<(Content, u64)> {
        while self
            .current
            .as_ref()
            .is_some_and(|it| it.bytes.end <= offset)
        {
            self.current = self.extents.next()?;
        }
        Ok(match &self.current {
            None => (Content::Hole, FARTHEST),
            Some(next) if next.bytes.start > offset => (Content::Hole, next.bytes.start),
            Some(Extent { bytes, place }) => {
                let place = place.map(|place| Place {
                    address: place.address.wrapping_add(offset - bytes.start),
                    ..place
                });
                (Content::Data(place), bytes.end)
            }
        })
    }
}

/// Goes through every offset that a file can have, a run at a time.
pub fn compare(
    old: &mut dyn Extents,
    new: &mut dyn Extents,
    mut found: impl FnMut(Range<u64>, Comparison) -> io::Result<()>,
) -> io::Result<()> {
    let mut old = Cursor::new(old)?;
    let mut new = Cursor::new(new)?;
    let mut offset = 0;
    while offset < FARTHEST {
        let (before, old_end) = old.at(offset)?;
        let (after, new_end) = new.at(offset)?;
        let comparison = match (before, after) {
            (Content::Hole, Content::Hole) => Comparison::Empty,
            (Content::Data(Some(before)), Content::Data(Some(after))) if before == after => {
                Comparison::InPlace(after.address)
            }
            _ => Comparison::Different,
        };
        let end = old_end.min(new_end);
        found(offset..end, comparison)?;
        offset = end;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Extents for std::vec::IntoIter<Extent> {
        fn next(&mut self) -> io::Result<Option<Extent>> {
            Ok(Iterator::next(self))
        }
    }

    fn map(runs: &[(Range<u64>, Option<u64>)]) -> std::vec::IntoIter<Extent> {
        let extent = |(bytes, address): &(Range<u64>, Option<u64>)| Extent {
            bytes: bytes.clone(),
            place: address.map(|address| Place {
                origin: [0, 0],
                address,
            }),
        };
        runs.iter().map(extent).collect::<Vec<_>>().into_iter()
    }

    #[test]
    fn a_split_extent_is_in_place_and_one_with_no_place_never_is() {
        let mut old = map(&[(0..30, Some(100)), (40..50, None)]);
        let mut new = map(&[(0..10, Some(500)), (10..20, Some(110)), (40..50, None)]);
        let mut runs = Vec::new();
        let note = |bytes, comparison| {
            runs.push((bytes, comparison));
            Ok(())
        };
        compare(&mut old, &mut new, note).unwrap();
        let expected = [
            (0..10, Comparison::Different),
            (10..20, Comparison::InPlace(110)),
            (20..30, Comparison::Different),
            (30..40, Comparison::Empty),
            (40..50, Comparison::Different),
            (50..FARTHEST, Comparison::Empty),
        ];
        assert_eq!(runs, expected);
    }
}
