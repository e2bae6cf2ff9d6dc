//! Whether a volume's disk is there, away or replaced. In doubt it is away, which is never a loss.

use super::eligibility::{Disk, Skip};
use crate::api::Health;
use crate::api::discovery::{DiskSpec, PublishAs};
use crate::base::refusal::Refusal;

/// `at_path` is what the volume's path leads to now. `elsewhere` says where else on the node its disk is.
pub fn judge(
    identity: &str,
    spec: &DiskSpec,
    at_path: &Result<Disk, Skip>,
    elsewhere: impl FnOnce() -> Result<Option<Elsewhere>, Refusal>,
) -> (Health, Option<String>) {
    let path = &spec.path;
    if let Some(disk) = at_path
        .as_ref()
        .ok()
        .filter(|disk| disk.identity == identity)
    {
        return present(disk.read_only, path);
    }
    let away = |message: String| (Health::Offline, Some(message));
    match (elsewhere(), at_path) {
        (Ok(Some(Elsewhere::Entry { path, read_only })), _)
            if spec.publish_as == PublishAs::Csi =>
        {
            present(read_only, &path)
        }
        (Ok(Some(Elsewhere::Entry { path: now, .. } | Elsewhere::Outside(now))), _) => {
            away(format!(
                "its disk is at {now}, and no longer at {path}; put it back, by a name that does not change"
            ))
        }
        (Err(cause), _) => away(format!(
            "its disk is not at {path}, and the search for it failed: {cause}"
        )),
        (Ok(None), Err(skip)) => away(format!(
            "its disk is not at {path} ({}); put it back",
            skip.message
        )),
        (Ok(None), Ok(other)) if other.mount_point != spec.mount_point => {
            let place = spec.mount_point.as_deref().unwrap_or(path);
            away(format!(
                "its disk is no longer mounted or linked at {place}; put it back"
            ))
        }
        // A failing disk may stop telling its WWN, and still tell its serial number.
        (Ok(None), Ok(other)) if scheme(&other.identity) != scheme(identity) => away(format!(
            "the disk at {path} calls itself {}, which cannot be compared with {identity}",
            other.identity
        )),
        (Ok(None), Ok(other)) => (
            Health::Replaced,
            Some(format!(
                "another disk ({}) is at {path}, and its own ({identity}) is not on the node",
                other.identity
            )),
        ),
    }
}

pub enum Elsewhere {
    /// In a class's folder.
    Entry {
        path: String,
        read_only: bool,
    },
    Outside(String),
}

fn present(read_only: bool, path: &str) -> (Health, Option<String>) {
    match read_only {
        true => (
            Health::ReadOnly,
            Some(format!(
                "{path} is read-only; look for disk errors in the kernel's log"
            )),
        ),
        false => (Health::Healthy, None),
    }
}

fn scheme(identity: &str) -> &str {
    identity.split(':').next().unwrap_or_default()
}
