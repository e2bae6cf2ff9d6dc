//! Exit statuses, and the one mapping from errors to them.

use crate::cluster::ApiError;

pub const HELP: &str = "Exit status: 0 fine; 1 blocked, failed or unhealthy; 2 bad usage or input; 3 timed out; \
                        4 cluster unreachable or access denied.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Fine = 0,
    Failed = 1,
    BadInput = 2,
    TimedOut = 3,
    NoAccess = 4,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Failure {
    exit: Exit,
    message: String,
}

impl Exit {
    /// An error that ends the command with this status, whatever context is added to it.
    pub fn because(self, message: impl Into<String>) -> anyhow::Error {
        Failure {
            exit: self,
            message: message.into(),
        }
        .into()
    }

    pub fn of(error: &anyhow::Error) -> Self {
        error
            .chain()
            .find_map(Self::of_cause)
            .unwrap_or(Self::Failed)
    }

    fn of_cause(cause: &(dyn std::error::Error + 'static)) -> Option<Self> {
        if let Some(failure) = cause.downcast_ref::<Failure>() {
            return Some(failure.exit);
        }
        if let Some(error) = cause.downcast_ref::<ApiError>() {
            return Some(error.code().map_or(Self::NoAccess, Self::of_code));
        }
        Some(match cause.downcast_ref()? {
            kube::Error::Api(status) => Self::of_code(status.code),
            kube::Error::BuildRequest(_) | kube::Error::HttpError(_) => Self::BadInput,
            kube::Error::SerdeError(_) | kube::Error::FromUtf8(_) => Self::Failed,
            _ => Self::NoAccess,
        })
    }

    fn of_code(code: u16) -> Self {
        match code {
            401 | 403 | 429 | 502..=504 => Self::NoAccess,
            400 | 422 => Self::BadInput,
            _ => Self::Failed,
        }
    }
}

/// The chain of causes, without the client library's debugging text or the repeats of wrapping errors.
pub fn describe(error: &anyhow::Error) -> String {
    let mut parts: Vec<String> = Vec::new();
    for cause in error.chain() {
        let part = match cause.downcast_ref() {
            Some(kube::Error::Api(status)) => {
                let remedy = if status.code == 401 {
                    "; log in to the cluster again"
                } else {
                    ""
                };
                parts.push(format!("{}{remedy}", status.message.trim()));
                break;
            }
            Some(kube::Error::Service(_) | kube::Error::HyperError(_)) => {
                parts.push(format!(
                    "the cluster is unreachable ({}); check --context and the network",
                    error.root_cause()
                ));
                break;
            }
            _ => cause.to_string(),
        };
        if !parts.last().is_some_and(|last| last.contains(&part)) {
            parts.push(part);
        }
    }
    parts.join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_survives_context() {
        let refusal = |code| {
            let status = kube::core::Status::failure("refused", "Why")
                .with_code(code)
                .boxed();
            anyhow::Error::from(kube::Error::Api(status)).context("listing pods")
        };
        assert_eq!(describe(&refusal(403)), "listing pods: refused");
        assert_eq!(
            [403, 400, 409].map(|code| Exit::of(&refusal(code))),
            [Exit::NoAccess, Exit::BadInput, Exit::Failed]
        );
        assert_eq!(
            Exit::of(&Exit::TimedOut.because("late").context("moving")),
            Exit::TimedOut
        );
    }
}
