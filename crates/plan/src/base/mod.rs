//! Names, quantities, durations and other things that know nothing of volumes.

pub mod duration;
pub mod names;
pub mod object;
pub mod paths;
pub mod quantity;
pub mod reasons;
pub mod refusal;
pub mod selector;
pub mod text;
