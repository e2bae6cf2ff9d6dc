//! Why a move cannot begin, and whether waiting may help.

use crate::base::refusal::Refusal;

/// The cause and the remedy.
#[derive(Debug, PartialEq)]
pub enum Obstacle {
    Passing(String),
    Lasting(String),
}

impl Obstacle {
    pub fn into_text(self) -> String {
        let (Self::Passing(text) | Self::Lasting(text)) = self;
        text
    }
}

impl From<Refusal> for Obstacle {
    fn from(refusal: Refusal) -> Self {
        Self::Lasting(refusal.into())
    }
}
