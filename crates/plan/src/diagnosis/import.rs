//! A claim that is being imported, which is Lost for a while and then gone for a moment.

use super::judge::Judge;
use super::reason::{Judgement, Reason, quoted};
use crate::api::NodeVolume;
use crate::base::object::{Key, Kind};
use crate::base::{names, quantity};
use crate::rules::import::{Import, Phase, VOLUME_PREFIX, choices};
use crate::rules::lineage::DataCopy;

pub(super) fn import_on(volume: &NodeVolume) -> Option<Import> {
    Import::parse(volume.metadata.annotations.as_ref()?.get(names::IMPORT)?)
}

pub(super) fn remedy(import: &Import, volume: &NodeVolume) -> String {
    let claim = &import.claim;
    let command = format!(
        "kubectl holdfast import {} -n {}",
        claim.name, claim.namespace
    );
    let copy = DataCopy::from(volume);
    match import.phase {
        Phase::Switching => "If this lasts, see the Events of its NodeVolume.".into(),
        Phase::Undoing if copy.last_mount().is_some() && !import.cancel => choices(import, copy.id),
        Phase::Undoing => String::new(),
        _ => format!(
            "`{command} --class {}` follows or resumes that, and `{command} --cancel` undoes it.",
            volume.spec.storage_class.as_deref().unwrap_or_default()
        ),
    }
}

impl Judge<'_> {
    pub(super) fn importing(&self, key: &Key) -> Option<Judgement> {
        if !self.facts.sees(Kind::NodeVolume) {
            return self.importing_unseen(key);
        }
        let mut volumes = self
            .volumes_by_claim
            .get(&(&key.namespace, &key.name))?
            .iter();
        let (volume, import) = volumes.find_map(|it| Some((*it, import_on(it)?)))?;
        let mut message = format!(
            "It is being imported from PV {} to {} ({:?})",
            import.old_pv, volume.spec.node, import.phase
        );
        if !import.message.is_empty() {
            message += &format!(": {}", quoted(&import.message));
        }
        let transfer = volume.status.as_ref().and_then(|it| it.transfer.as_ref());
        let progress = transfer.and_then(|it| Some(it.receive.as_ref()?.progress));
        let progress = progress.filter(|it| it.done_bytes < it.total_bytes);
        if let Some(progress) = progress {
            let done = quantity::human(progress.done_bytes);
            message += &format!(", {done} of {}", quantity::human(progress.total_bytes));
        }
        let mut judgement = Reason::Importing.because(message + ".");
        judgement.shows_progress = progress.is_some();
        Some(judgement.remedy(remedy(&import, volume)))
    }

    /// What the claim alone shows.
    fn importing_unseen(&self, key: &Key) -> Option<Judgement> {
        let claim = self.facts.claims.get(key)?;
        let mark = claim.meta.annotation(names::REBOUND)?;
        (claim.phase == "Lost" && mark.starts_with(VOLUME_PREFIX))
            .then(|| Reason::Importing.because("It is being imported, and will be Bound again."))
    }
}
