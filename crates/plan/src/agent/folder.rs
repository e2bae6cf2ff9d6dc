//! What an agent does about an adopted folder, before it treats the volume like any other.

use super::erasure::standing_order;
use super::volume::{is_settled, was_made};
use crate::api::adoption::Disposal;
use crate::api::{Fate, NodeVolume, NodeVolumeSpec};

/// What is on the disk.
#[derive(Clone, Copy, Debug, Default)]
pub struct ObservedFolder {
    pub recorded: bool,
    pub handed_out: bool,
    pub exists: bool,
    pub has_data: bool,
    /// Its record overrules the spec.
    pub is_ahead: bool,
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

pub fn decide(volume: &NodeVolume, observed: ObservedFolder) -> Action {
    let spec = &volume.spec;
    let Some(folder) = spec.folder.as_ref().filter(|_| !is_settled(volume)) else {
        return Action::Proceed;
    };
    if observed.is_ahead {
        return Action::Proceed;
    }
    let order = standing_order(volume);
    let if_unused = order.is_some_and(|order| order.spares_data());
    let handed_out = observed.handed_out
        || volume
            .status
            .as_ref()
            .is_some_and(|status| status.handed_out);
    // Anyone on the node can fill the folder, and the kubelet mounts a direct one without a word.
    let holds_foreign_data = observed.has_data && spec.receive().is_none();
    let used = holds_foreign_data || (folder.direct && spec.is_existing());
    match (order, folder.disposal) {
        (Some(_), Some(Disposal::Disown)) => Action::Forget,
        _ if observed.recorded && used && !observed.handed_out => Action::MarkHandedOut,
        (Some(_), _) if if_unused && handed_out => Action::Proceed,
        (Some(_), None) => Action::Wait,
        (Some(_), Some(Disposal::Keep)) => Action::Forget,
        _ if observed.recorded => Action::Proceed,
        (Some(_), _) if if_unused || !was_made(volume) => Action::Discard,
        _ if folder.take_over && observed.exists => Action::TakeOver { handed_out: used },
        _ => Action::Proceed,
    }
}

/// Whether there is an order to erase that the agent will not decline.
pub fn will_erase(spec: &NodeVolumeSpec, handed_out: bool) -> bool {
    match spec.fate() {
        Fate::Doomed { .. } => true,
        Fate::Abandoned { .. } => !handed_out,
        Fate::Live | Fate::Trashed(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::adoption::FolderSpec;

    use crate::api::EraseOrder;

    const THEIRS: ObservedFolder = ObservedFolder {
        recorded: false,
        handed_out: false,
        exists: true,
        has_data: true,
        is_ahead: false,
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
        observed: ObservedFolder,
    ) -> Action {
        let spec = NodeVolumeSpec {
            existing: adopted,
            erase: erase.map(|only_if_unused| EraseOrder {
                volume: "v".into(),
                only_if_unused,
                ..EraseOrder::default()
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
        decide(&NodeVolume::new("v", spec), observed)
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
