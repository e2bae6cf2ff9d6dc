//! One disk's NodeVolume, from its offer to the order to wipe it.

use super::WholeDisks;
use super::inspector::{Absence, Located, Search};
use super::ledger::{Format, Stage};
use super::wipe::check_unshared;
use holdfast_disk::Result;
use holdfast_disk::whole_disk::WholeDisk;
use holdfast_plan::agent::disks::tenancy::{self, Action};
use holdfast_plan::agent::volume::{self as plan, Facts, Found, Outcome};
use holdfast_plan::api::{Health, NodeVolume, NodeVolumeSpec};

impl WholeDisks {
    pub(super) fn reconcile(&self, id: &str, object: &NodeVolume) -> Result<(Found, Outcome)> {
        let spec = &object.spec;
        let inspector = self.inspector()?;
        let ledger = self.ledger()?;
        let recorded = ledger.read(id)?;
        if recorded
            .as_ref()
            .is_some_and(|entry| entry.stage == Stage::Wiped)
        {
            return Ok((Found::Unrecorded { has_data: false }, Outcome::Erased));
        }

        if recorded.is_none()
            && let Err(taken) = ledger.check_vacant(&spec.pool)
        {
            return Ok((
                Found::Unreachable(Health::Offline, taken.to_string()),
                Outcome::Done,
            ));
        }
        let search = if tenancy::may_be_at_any_entry(spec) {
            Search::AnyEntry
        } else {
            Search::AsPublished
        };
        let located = match inspector.locate(spec, search) {
            Ok(located) => located,
            Err(absence) => {
                if recorded.is_none() && tenancy::must_record_while_away(object) {
                    ledger.hold(id, object, None)?;
                }
                return Ok(unreachable(absence));
            }
        };
        if recorded.is_none()
            && !spec.fate().has_erase_order()
            && let Some(absence) = located.blank_twin(object)?
        {
            return Ok(unreachable(absence));
        }

        let mut used = recorded.is_some() || tenancy::may_have_been_used(object);
        if !used && spec.fate().is_abandoned() {
            // The kubelet mounts a `local` PV without telling us, so the disk itself is asked whether it was used.
            let wiped = ledger.fingerprint(&spec.pool)?;
            used = inspector.user(&located.disk)?.is_some()
                || located.disk.sign_of_data(wiped.as_deref())?.is_some();
        }

        let mut facts = facts(spec, &located, used);
        if let Some(entry) = &recorded {
            facts.record = Some(entry.history(id).into());
            // A wipe that has begun needs no further confirmation.
            if entry.stage == Stage::Wiping && spec.fate().is_doomed() {
                facts.stage = plan::Stage::Erasing;
            }
        }
        match tenancy::decide(object, &facts) {
            Action::Nothing => {}
            Action::Release => return Ok((Found::Recorded(facts), Outcome::Erased)),
            Action::Hold => {
                let entry = ledger.hold(id, object, recorded)?;
                facts.record = Some(entry.history(id).into());
                if entry.stage == Stage::Wiping {
                    let why = "its wipe was begun and never finished; purge it";
                    facts.trouble = Some((Health::Damaged, why.into()));
                }
            }
            Action::Wipe => {
                let mut entry = ledger.hold(id, object, recorded)?;
                if entry.stage == Stage::Held {
                    // Once the wipe is on record it cannot be called off, so that waits until it can begin.
                    if let Err(obstacle) =
                        check_unshared(&inspector, &ledger, id, &spec.pool, &located)
                    {
                        return Ok((
                            Found::Recorded(facts),
                            Outcome::Failed(obstacle.to_string()),
                        ));
                    }
                    entry.stage = Stage::Wiping;
                    entry.format = Format::Never;
                    ledger.write(id, &entry)?;
                }
                facts.stage = plan::Stage::Erasing;
            }
        }
        Ok((Found::Recorded(facts), Outcome::Done))
    }
}

fn unreachable(absence: Absence) -> (Found, Outcome) {
    (
        Found::Unreachable(absence.health, absence.message),
        Outcome::Done,
    )
}

fn facts(spec: &NodeVolumeSpec, located: &Located, used: bool) -> Facts {
    let mut facts = Facts {
        stage: plan::Stage::Made,
        size_bytes: spec.size_bytes,
        enforced: true,
        handed_out: used,
        trashed: spec.fate().is_in_trash(),
        path: located.path.clone(),
        trouble: located.trouble.clone(),
        ..Facts::default()
    };
    if let WholeDisk::Mounted(mounted) = &located.disk {
        facts.enforced = mounted.is_whole_filesystem();
        if facts.enforced {
            facts.used_bytes = mounted.usage().ok().map(|usage| usage.used_bytes);
        }
    }
    facts
}
