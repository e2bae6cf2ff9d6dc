//! Why a scan lists whole files where it could have listed blocks.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fallback {
    #[error("the kernel refuses the block tracker: {0}")]
    Refused(String),
    #[error("blocks cannot be tracked with {0}")]
    Unsupported(&'static str),
    #[error("blocks on btrfs cannot be tracked without a snapshot")]
    NoSnapshot,
    #[error("the kernel did not report some writes to the block tracker")]
    MissedWrites,
    #[error("a file always has direct I/O in flight, so its changes pile up")]
    NeverIdle,
}

impl Fallback {
    /// The next scan will meet it too.
    pub fn is_lasting(&self) -> bool {
        !matches!(self, Self::MissedWrites | Self::NeverIdle)
    }
}
