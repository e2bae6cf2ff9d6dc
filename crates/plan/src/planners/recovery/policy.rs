//! The annotations that say what to do about a loss.

use crate::base::refusal::Refusal;
use crate::base::{duration, names};
use crate::model::{Claim, World};
use crate::refusal;
use std::time::Duration;

const DEFAULT_GRACE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    pub recreate: bool,
    pub restore: bool,
    pub max_copy_age: Option<Duration>,
    pub grace: Duration,
    pub brakes: bool,
}

impl Policy {
    /// A value that cannot be read is an error, and then nothing is recovered.
    pub fn read<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> Result<Self, Refusal> {
        let choice = |key: &str, no: &str, yes: &str| match annotation(key).map(str::trim) {
            None => Ok(None),
            Some(word) if word.eq_ignore_ascii_case(no) => Ok(Some(false)),
            Some(word) if word.eq_ignore_ascii_case(yes) => Ok(Some(true)),
            Some(word) => Err(refusal!("{key} is {word:?}; write {no} or {yes}")),
        };
        let grace = annotation(names::LOSS_GRACE).map_or(Ok(DEFAULT_GRACE), duration::parse);
        let on_loss = annotation(names::ON_LOSS).map_or("wait", str::trim);
        let is = |word: &str| on_loss.eq_ignore_ascii_case(word);
        if !["wait", "recreate", "restore"].into_iter().any(is) {
            return Err(refusal!(
                "{} is {on_loss:?}; write wait, recreate or restore",
                names::ON_LOSS
            ));
        }
        let max_copy_age = annotation(names::MAX_COPY_AGE)
            .map(duration::parse)
            .transpose();
        Ok(Self {
            recreate: is("recreate"),
            restore: is("restore"),
            max_copy_age: max_copy_age
                .map_err(|error| format!("{}: {error}", names::MAX_COPY_AGE))?,
            grace: grace.map_err(|error| format!("{}: {error}", names::LOSS_GRACE))?,
            brakes: choice(names::RECOVERY_BRAKES, "false", "true")?.unwrap_or(true),
        })
    }

    pub fn of(world: &World, claim: &Claim) -> Result<Self, Refusal> {
        Self::read(|key| world.annotation_for(claim, key))
    }
}
