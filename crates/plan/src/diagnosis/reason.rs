//! The states and reason codes of a claim. Their names are public interface.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum State {
    Ready,
    AwaitingConsumer,
    Progressing,
    Blocked,
}

/// A link of the chain from a pod to its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Pod,
    Claim,
    Class,
    Volume,
    Node,
    Disk,
}

macro_rules! reasons {
    ($($reason:ident: $state:ident at $part:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
        pub enum Reason { $($reason),* }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$reason),*];

            pub fn state(self) -> State {
                match self { $(Self::$reason => State::$state),* }
            }

            pub fn part(self) -> Part {
                match self { $(Self::$reason => Part::$part),* }
            }
        }
    };
}

reasons! {
    Bound: Ready at Claim,
    ResizeAwaitingPod: Ready at Claim,
    WaitForFirstConsumer: AwaitingConsumer at Pod,
    AwaitingStatefulSet: Progressing at Claim,
    AwaitingScheduler: Progressing at Pod,
    AwaitingAutoscaler: Progressing at Node,
    Provisioning: Progressing at Volume,
    Binding: Progressing at Volume,
    Resizing: Progressing at Volume,
    Moving: Progressing at Volume,
    Importing: Progressing at Volume,
    Restoring: Progressing at Volume,
    Deleting: Progressing at Claim,
    Undetermined: Progressing at Class,
    ClaimNotFound: Blocked at Claim,
    ClassNotFound: Blocked at Class,
    NoDefaultClass: Blocked at Class,
    SeveralDefaultClasses: Blocked at Class,
    InvalidClass: Blocked at Class,
    DriverNotRegistered: Blocked at Node,
    NoMatchingVolume: Blocked at Volume,
    NoRoom: Blocked at Node,
    ProvisioningFailed: Blocked at Volume,
    ResizeFailed: Blocked at Volume,
    PodCannotUseClaim: Blocked at Pod,
    PodUnschedulable: Blocked at Pod,
    MountFailed: Blocked at Pod,
    ClaimLost: Blocked at Volume,
    NodeGone: Blocked at Node,
    NodeNotReady: Blocked at Node,
    VolumeLost: Blocked at Disk,
    VolumeUnhealthy: Blocked at Disk,
    StuckTerminating: Blocked at Claim,
    VolumeSuperseded: Blocked at Volume,
    OtherDataFound: Blocked at Volume,
    PodOnWrongNode: Blocked at Pod,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Judgement {
    pub reason: Reason,
    pub message: String,
    /// Empty when there is nothing to do.
    pub remedy: String,
    /// What does not block the claim now, and does under `--strict`.
    pub warnings: Vec<Judgement>,
    /// The message has figures that change, so it is worth repeating.
    pub shows_progress: bool,
}

impl Reason {
    pub(super) fn because(self, message: impl Into<String>) -> Judgement {
        Judgement {
            reason: self,
            message: message.into(),
            remedy: String::new(),
            warnings: Vec::new(),
            shows_progress: false,
        }
    }
}

impl Judgement {
    pub(super) fn remedy(self, remedy: impl Into<String>) -> Self {
        Self {
            remedy: remedy.into(),
            ..self
        }
    }

    pub fn state(&self) -> State {
        self.reason.state()
    }

    /// The sentence, then the remedy.
    pub fn advice(&self) -> String {
        format!("{} {}", self.message, self.remedy)
            .trim_end()
            .into()
    }

    pub fn strict(mut self) -> Self {
        if self.state() == State::Blocked || self.warnings.is_empty() {
            self
        } else {
            self.warnings.remove(0)
        }
    }
}

/// Another component's message, fit to end one of our sentences.
pub(super) fn quoted(message: &str) -> &str {
    // The scheduler ends with notes on devices and preemption that never help.
    let tails = [" no new claims to deallocate", " preemption: "];
    let end = tails.iter().filter_map(|tail| message.find(tail)).min();
    let cause = &message[..end.unwrap_or(message.len())];
    cause.trim().trim_end_matches(['.', ','])
}
