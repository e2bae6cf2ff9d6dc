//! A NodeVolume's three states, read from the flags of its spec. `rules::transitions` changes them.

use super::adoption::{Disposal, FolderSpec};
use super::lineage::Lineage;
use super::restore::{BackupSource, Takeover};
use super::standby::Standby;
use super::transfer::{Grant, Receive, SnapshotRef};
use super::{NodeVolumeSpec, Trash, TrashReason, Unfinished};
use std::sync::LazyLock;

/// Whether the data is wanted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate<'a> {
    Live,
    Trashed(&'a Trash),
    /// It is to be erased if the agent finds that it never held data.
    Abandoned {
        trash: Option<&'a Trash>,
    },
    /// It is to be erased. A volume keeps its entry in the trash meanwhile.
    Doomed {
        trash: Option<&'a Trash>,
    },
}

/// What the copy is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role<'a> {
    /// Pods may mount it.
    Primary,
    /// A move is taking its place, so no pod may mount it anew.
    Fenced,
    /// It is to take over the PV of this other volume.
    Successor {
        of: &'a str,
    },
    Snapshot(&'a SnapshotRef),
    /// It is kept up to date, to take over if its primary is lost.
    Standby,
}

/// Where the data comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content<'a> {
    /// The agent makes it empty, if it has not yet.
    Blank,
    /// The agent fills it from another volume.
    Filling(&'a Receive),
    /// It is known to have been made, so the agent only looks for it.
    Existing,
}

impl<'a> Fate<'a> {
    pub fn is_live(self) -> bool {
        self == Self::Live
    }

    /// Its entry in the trash, even while it is being erased from there.
    pub fn trash(self) -> Option<&'a Trash> {
        match self {
            Self::Live => None,
            Self::Trashed(trash) => Some(trash),
            Self::Abandoned { trash } | Self::Doomed { trash } => trash,
        }
    }

    pub fn is_in_trash(self) -> bool {
        self.trash().is_some()
    }

    pub fn is_abandoned(self) -> bool {
        matches!(self, Self::Abandoned { .. })
    }

    pub fn is_doomed(self) -> bool {
        matches!(self, Self::Doomed { .. })
    }

    pub fn has_erase_order(self) -> bool {
        self.is_abandoned() || self.is_doomed()
    }
}

impl NodeVolumeSpec {
    pub fn fate(&self) -> Fate<'_> {
        let trash = self.trash.as_ref();
        match &self.erase {
            Some(order) if order.spares_data() => Fate::Abandoned { trash },
            Some(_) => Fate::Doomed { trash },
            None => trash.map_or(Fate::Live, Fate::Trashed),
        }
    }

    pub fn role(&self) -> Role<'_> {
        if let Some(of) = self.predecessor() {
            Role::Successor { of }
        } else if let Some(snapshot) = self.snapshot() {
            Role::Snapshot(snapshot)
        } else if self.standby().is_some() {
            Role::Standby
        } else if self.is_fenced() {
            Role::Fenced
        } else {
            Role::Primary
        }
    }

    pub fn content(&self) -> Content<'_> {
        match self.receive() {
            _ if self.existing => Content::Existing,
            Some(order) => Content::Filling(order),
            None => Content::Blank,
        }
    }

    /// The volume whose PV this one is to take over.
    pub fn predecessor(&self) -> Option<&str> {
        self.replaces.as_deref()
    }

    pub fn snapshot(&self) -> Option<&SnapshotRef> {
        self.transfer.as_ref()?.snapshot.as_ref()
    }

    pub fn standby(&self) -> Option<&Standby> {
        self.receive()?.standby.as_ref()
    }

    /// The backup that it is being filled from.
    pub fn restoring(&self) -> Option<&BackupSource> {
        self.filling()?.backup.as_deref()
    }

    /// It is being filled from a backup, for a claim that has another volume.
    pub fn takeover(&self) -> Option<&Takeover> {
        self.restoring()?.takeover.as_ref()
    }

    /// A fence holds whatever else the role is.
    pub fn is_fenced(&self) -> bool {
        self.transfer
            .as_ref()
            .is_some_and(|transfer| transfer.fenced)
    }

    pub fn is_existing(&self) -> bool {
        self.content() == Content::Existing
    }

    /// The order to fill the volume, whether or not it still stands.
    pub fn receive(&self) -> Option<&Receive> {
        self.transfer.as_ref()?.receive.as_ref()
    }

    /// The order to fill the volume, unless the volume has been made or given up since.
    pub fn filling(&self) -> Option<&Receive> {
        match (self.fate(), self.content()) {
            (Fate::Live, Content::Filling(order)) => Some(order),
            _ => None,
        }
    }

    /// The lineage as the spec gives it. A volume that has had no change of role needs none.
    pub fn lineage(&self) -> &Lineage {
        static FIRST: LazyLock<Lineage> = LazyLock::new(Lineage::default);
        self.lineage.as_deref().unwrap_or(&FIRST)
    }

    /// The id that all copies of the data share. `volume` is this copy's name.
    pub fn lineage_id<'a>(&'a self, volume: &'a str) -> &'a str {
        let claim_uid = self.claim.as_ref().map_or("", |claim| &claim.uid);
        let known = [&self.lineage().id, claim_uid]
            .into_iter()
            .find(|id| !id.is_empty());
        known.unwrap_or(volume)
    }

    /// It is in the trash because another copy took its place, or for all that anyone knows did.
    pub fn is_superseded(&self) -> bool {
        self.fate().trash().is_some_and(|trash| {
            trash.unexplained || matches!(trash.reason, TrashReason::Moved | TrashReason::GivenUp)
        })
    }

    /// It is a standby, or was let go as a whole one.
    pub fn is_or_was_standby(&self) -> bool {
        self.standby().is_some() || self.unfinished().is_some_and(|it| it.taken_at.is_some())
    }

    /// How far the move had come, if this is a new copy that it never switched to.
    pub fn unfinished(&self) -> Option<&Unfinished> {
        self.fate().trash()?.unfinished.as_deref()
    }

    /// Someone deleted its claim, so a rebuilt cluster does not bring it back unasked.
    pub fn was_deleted_on_purpose(&self) -> bool {
        let is_kept_a_while = self
            .fate()
            .trash()
            .is_some_and(|trash| trash.reason == TrashReason::Deleted);
        is_kept_a_while
            || self
                .claim_details
                .as_ref()
                .is_some_and(|details| details.deleted)
    }

    /// The spec less its orders and its history, as a PV or a record's description keeps it.
    pub fn without_state(&self) -> Self {
        Self {
            existing: false,
            replaces: None,
            trash: None,
            erase: None,
            folder: self.lasting_folder(),
            transfer: None,
            lineage: None,
            claim_details: None,
            salvage: false,
            probes: Vec::new(),
            ..self.clone()
        }
    }

    pub fn grants(&self) -> &[Grant] {
        self.transfer
            .as_ref()
            .map_or(&[], |transfer| &transfer.send)
    }

    /// For how long its pods may run on while its agent is cut off.
    pub fn wanted_lease(&self) -> Option<std::time::Duration> {
        let graces = self
            .grants()
            .iter()
            .filter_map(|grant| grant.standby?.grace_milliseconds);
        graces
            .min()
            .filter(|_| self.fate().is_live())
            .map(std::time::Duration::from_millis)
    }

    pub fn disposal(&self) -> Option<Disposal> {
        self.folder.as_ref()?.disposal
    }

    /// The folder without its disposal, which is part of an order and so is never saved.
    pub fn lasting_folder(&self) -> Option<Box<FolderSpec>> {
        let mut folder = self.folder.clone()?;
        folder.disposal = None;
        Some(folder)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::EraseOrder;
    use crate::api::transfer::TransferSpec;
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    fn spec_with(flags: u8) -> NodeVolumeSpec {
        let has = |bit: u8| flags & (1 << bit) != 0;
        let trash = Trash::new(TrashReason::Moved, Time(jiff::Timestamp::UNIX_EPOCH));
        let order = EraseOrder {
            volume: "v".into(),
            only_if_unused: has(2),
            ..EraseOrder::default()
        };
        let transfer = TransferSpec {
            snapshot: has(3).then(SnapshotRef::default),
            receive: has(4).then(Receive::default),
            fenced: has(5),
            ..TransferSpec::default()
        };
        NodeVolumeSpec {
            trash: has(0).then_some(trash),
            erase: has(1).then_some(order),
            transfer: Some(transfer.into()),
            existing: has(6),
            replaces: has(7).then(|| "old".into()),
            ..NodeVolumeSpec::default()
        }
    }

    #[test]
    fn every_combination_of_flags_reads_as_the_flags_say() {
        for spec in (0..=u8::MAX).map(spec_with) {
            let fate = spec.fate();
            let only_if_unused = spec.erase.as_ref().map(|order| order.only_if_unused);
            assert_eq!(fate.is_live(), spec.trash.is_none() && spec.erase.is_none());
            assert_eq!(fate.trash(), spec.trash.as_ref());
            assert_eq!(fate.has_erase_order(), spec.erase.is_some());
            assert_eq!(fate.is_abandoned(), only_if_unused == Some(true));
            assert_eq!(fate.is_doomed(), only_if_unused == Some(false));

            let transfer = spec.transfer.as_deref().unwrap();
            let is_filling = transfer.receive.is_some() && !spec.existing;
            assert_eq!(spec.is_existing(), spec.existing);
            assert_eq!(matches!(spec.content(), Content::Filling(_)), is_filling);
            assert_eq!(spec.filling().is_some(), is_filling && fate.is_live());

            let is_plain = spec.replaces.is_none() && transfer.snapshot.is_none();
            assert_eq!(spec.role() == Role::Primary, is_plain && !transfer.fenced);
            assert_eq!(spec.role() == Role::Fenced, is_plain && transfer.fenced);
            assert_eq!(
                spec.role() == Role::Successor { of: "old" },
                spec.replaces.is_some()
            );
        }
    }
}
