//! Reasons of Events that the controller posts and a diagnosis looks for.

pub const NOT_ADOPTED: &str = "NotAdopted";
pub const WAITING: &str = "AdoptionWaiting";
