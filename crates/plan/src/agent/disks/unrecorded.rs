//! What an agent may conclude about a whole disk when its node has no record of the disk's volume.

use crate::api::discovery::PublishAs;
use crate::api::{Health, NodeVolume};

/// Machines made from one image share their filesystems' UUIDs, and in some clouds their disks' serial numbers. Such
/// a twin has neither our record nor the data. `is_blank` is asked only if it decides.
pub fn emptied<E>(
    volume: &NodeVolume,
    path: &str,
    is_blank: impl FnOnce() -> Result<bool, E>,
) -> Result<Option<(Health, String)>, E> {
    let Some(last) = volume.status.as_ref().filter(|last| last.handed_out) else {
        return Ok(None);
    };
    // A pod with a `local` PV may have written to the twin since.
    let is_local = volume
        .spec
        .disk
        .as_ref()
        .is_some_and(|disk| disk.publish_as == PublishAs::Local);
    let gone = is_local && last.health == Health::Missing || is_blank()?;
    let cause = format!("{path} was found empty, on a node that has no record of the volume");
    Ok(gone.then(|| match volume.spec.block {
        // Only a device's ends are examined, and a raw one's tenant may have left those blank.
        true => (
            Health::Offline,
            format!("{cause}; if it is a new disk, `kubectl holdfast recover` the claim"),
        ),
        false => (Health::Missing, cause),
    }))
}

/// Whether the volume's first record may allow a format. A volume that was rebuilt from its PV may have been used.
pub fn may_format(volume: &NodeVolume) -> bool {
    let never_used = volume
        .status
        .as_ref()
        .map_or(!volume.spec.is_existing(), |status| !status.handed_out);
    never_used && volume.spec.fs_type.is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::discovery::DiskSpec;

    use crate::api::{FsType, NodeVolumeSpec, NodeVolumeStatus};

    fn volume(spec: NodeVolumeSpec, last: Option<(bool, Health)>) -> NodeVolume {
        let status = last.map(|(handed_out, health)| NodeVolumeStatus {
            handed_out,
            health,
            ..Default::default()
        });
        NodeVolume {
            status,
            ..NodeVolume::new("v", spec)
        }
    }

    #[test]
    fn a_used_disk_that_is_blank_is_a_twin_and_a_local_one_stays_so() {
        let judge = |publish_as, block, last, blank| {
            let disk = Some(
                DiskSpec {
                    publish_as,
                    ..DiskSpec::default()
                }
                .into(),
            );
            let volume = volume(
                NodeVolumeSpec {
                    disk,
                    block,
                    ..Default::default()
                },
                Some(last),
            );
            emptied(&volume, "/a", || Ok::<_, ()>(blank))
                .unwrap()
                .map(|(health, _)| health)
        };
        let used = (true, Health::Healthy);
        let missed = (true, Health::Missing);
        assert_eq!(
            judge(PublishAs::Csi, false, (false, Health::Healthy), true),
            None
        );
        assert_eq!(
            judge(PublishAs::Csi, false, used, true),
            Some(Health::Missing)
        );
        assert_eq!(
            judge(PublishAs::Csi, true, used, true),
            Some(Health::Offline)
        );
        assert_eq!(judge(PublishAs::Csi, false, missed, false), None);
        assert_eq!(
            judge(PublishAs::Local, false, missed, false),
            Some(Health::Missing)
        );
    }

    #[test]
    fn only_a_disk_that_was_never_handed_out_may_be_formatted() {
        let new = NodeVolumeSpec {
            fs_type: Some(FsType::Ext4),
            ..Default::default()
        };
        assert!(may_format(&volume(new.clone(), None)));
        assert!(!may_format(&volume(
            new.clone(),
            Some((true, Health::Healthy))
        )));
        assert!(!may_format(&volume(
            NodeVolumeSpec {
                existing: true,
                ..new
            },
            None
        )));
        assert!(!may_format(&volume(NodeVolumeSpec::default(), None)));
    }
}
