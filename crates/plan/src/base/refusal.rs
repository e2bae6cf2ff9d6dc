//! The error for what a person must mend, where no caller chooses by the cause.

/// Why something cannot be done, and what would help, in words for a user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

/// Makes a `Refusal`, as `format!` makes a `String`.
#[macro_export]
macro_rules! refusal {
    ($($words:tt)*) => {
        $crate::base::refusal::Refusal::from(format!($($words)*))
    };
}

impl Refusal {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<String> for Refusal {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<&str> for Refusal {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<Refusal> for String {
    fn from(refusal: Refusal) -> Self {
        refusal.0
    }
}
