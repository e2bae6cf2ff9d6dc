//! What an agent does about an adopted folder, before it treats the volume like any other.

use super::volume::{is_settled, was_made};
use crate::api::NodeVolume;
use crate::api::adoption::Disposal;

/// What is on the disk.
#[derive(Clone, Copy, Debug, Default)]
pub struct ObservedFolder {
    pub recorded: bool,
    pub handed_out: bool,
    pub exists: bool,
    pub has_data: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Go on as for any volume.
    Proceed,
    /// Record the folder as it is, and decide again.
    TakeOver { handed_out: bool },
    /// Record that it may hold someone's data, and decide again.
    MarkHandedOut,
    /// The controller has yet to say whether anything else reaches the folder.
    Wait,
    /// Remove the record and leave the folder. The volume then counts as erased.
    Forget,
    /// It never became ours. Remove it only if it is empty, as an interrupted creation leaves it.
    Discard,
}

pub fn decide(volume: &NodeVolume, sight: ObservedFolder) -> Action {
    let spec = &volume.spec;
    let Some(folder) = spec.folder.as_ref().filter(|_| !is_settled(volume)) else {
        return Action::Proceed;
    };
    let order = spec
        .erase
        .as_ref()
        .filter(|order| Some(&order.volume) == volume.metadata.name.as_ref());
    let if_unused = order.is_some_and(|order| order.only_if_unused);
    let handed_out = sight.handed_out
        || volume
            .status
            .as_ref()
            .is_some_and(|status| status.handed_out);
    // Anyone on the node can fill the folder, and the kubelet mounts a direct one without a word.
    let used = sight.has_data && spec.receive().is_none() || folder.direct && spec.existing;
    match (order, folder.disposal) {
        (Some(_), Some(Disposal::Disown)) => Action::Forget,
        _ if sight.recorded && used && !sight.handed_out => Action::MarkHandedOut,
        (Some(_), _) if if_unused && handed_out => Action::Proceed,
        (Some(_), None) => Action::Wait,
        (Some(_), Some(Disposal::Keep)) => Action::Forget,
        _ if sight.recorded => Action::Proceed,
        (Some(_), _) if if_unused || !was_made(volume) => Action::Discard,
        _ if folder.take_over && sight.exists => Action::TakeOver { handed_out: used },
        _ => Action::Proceed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::adoption::FolderSpec;

    use crate::api::{EraseOrder, NodeVolumeSpec};

    const THEIRS: ObservedFolder = ObservedFolder {
        recorded: false,
        handed_out: false,
        exists: true,
        has_data: true,
    };
    const OURS: ObservedFolder = ObservedFolder {
        recorded: true,
        handed_out: true,
        ..THEIRS
    };

    fn decide_for(
        adopted: bool,
        erase: Option<bool>,
        disposal: Option<Disposal>,
        sight: ObservedFolder,
    ) -> Action {
        let spec = NodeVolumeSpec {
            existing: adopted,
            erase: erase.map(|only_if_unused| EraseOrder {
                volume: "v".into(),
                only_if_unused,
            }),
            folder: Some(
                FolderSpec {
                    take_over: adopted,
                    direct: adopted,
                    disposal,
                    ..FolderSpec::default()
                }
                .into(),
            ),
            ..NodeVolumeSpec::default()
        };
        decide(&NodeVolume::new("v", spec), sight)
    }

    #[test]
    fn data_is_erased_only_when_the_controller_has_cleared_the_folder() {
        for (disposal, action) in [
            (None, Action::Wait),
            (Some(Disposal::Keep), Action::Forget),
            (Some(Disposal::Disown), Action::Forget),
            (Some(Disposal::Erase), Action::Proceed),
        ] {
            assert_eq!(decide_for(true, Some(false), disposal, OURS), action);
        }
    }

    #[test]
    fn a_new_volume_neither_takes_nor_erases_data_that_it_finds() {
        assert_eq!(decide_for(false, None, None, THEIRS), Action::Proceed);
        for only_if_unused in [true, false] {
            assert_eq!(
                decide_for(false, Some(only_if_unused), Some(Disposal::Erase), THEIRS),
                Action::Discard
            );
        }
        let filled_unseen = ObservedFolder {
            handed_out: false,
            ..OURS
        };
        assert_eq!(
            decide_for(false, Some(true), Some(Disposal::Erase), filled_unseen),
            Action::MarkHandedOut
        );
    }

    #[test]
    fn an_adopted_folder_counts_as_handed_out_even_if_empty_and_is_never_made() {
        let empty = ObservedFolder {
            has_data: false,
            ..THEIRS
        };
        assert_eq!(
            decide_for(true, None, None, empty),
            Action::TakeOver { handed_out: true }
        );
        assert_eq!(
            decide_for(true, None, None, ObservedFolder::default()),
            Action::Proceed
        );
    }
}
