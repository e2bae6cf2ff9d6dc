//! How long a deleted volume stays in the trash.

use crate::base::{duration, names};
use crate::model::{Claim, View, World};
use std::time::Duration;

/// The longer of the claim's `keep-deleted` and its class's. `noted` stands in for a class that is gone.
pub fn keep_deleted<'a>(
    world: &'a World,
    claim: &'a Claim,
    noted: Option<&'a str>,
) -> Option<&'a str> {
    let of_class = world
        .class_of(claim)
        .map_or(noted, |class| class.annotation(names::KEEP_DELETED));
    longer_keep(of_class, claim.annotation(names::KEEP_DELETED))
}

/// A value that cannot be read counts as for ever: whoever wrote it wanted the data kept.
pub fn longer_keep<'a>(one: Option<&'a str>, other: Option<&'a str>) -> Option<&'a str> {
    one.into_iter()
        .chain(other)
        .max_by_key(|text| duration::parse(text).unwrap_or(Duration::MAX))
}
