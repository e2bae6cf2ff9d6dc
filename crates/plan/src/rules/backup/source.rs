//! Which backup a new claim may be filled from, and what that demands of its volume.

use super::catalog;
use crate::api::NodeVolumeSpec;
use crate::api::backup::{BackupRecord, BackupSource};
use crate::api::transfer::{Goal, Receive};
use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::base::refusal::Refusal;
use crate::engine::Write;
use crate::model::{Backup, BackupRequest, By, Claim, View, World, granted_to};
use crate::refusal;
use crate::rules::copies::shaped_like;
use crate::rules::placement::Need;
use serde_json::{Value, json};

/// The backup that the claim asks for or was given. Nothing if that is none.
pub fn of_claim<'a>(world: &'a World, claim: &Claim) -> Option<Result<&'a Backup, Refusal>> {
    let Some(wanted) = &claim.source else {
        let mut given = world
            .backups
            .find(By::Mark, &granted_to(&grant_to_fill(claim)));
        return given.next().map(Ok);
    };
    let name = &wanted.name;
    let is_here = |namespace: &String| namespace.is_empty() || *namespace == claim.key().namespace;
    if wanted.api_group.as_deref() != Some(names::DRIVER) || !wanted.namespace.iter().all(is_here) {
        None
    } else if wanted.kind == Kind::VolumeBackup.as_str() {
        let request = world
            .backup_requests
            .get(&Key::new(&claim.key().namespace, name));
        let request = request.ok_or_else(|| refusal!("VolumeBackup {name} does not exist"));
        Some(request.and_then(|request| behind(world, request)))
    } else if wanted.kind == Kind::StoredBackup.as_str() {
        // Whether it exists is not told to someone without its grant.
        let backup = world.backups.named(name);
        let backup = backup.filter(|backup| backup.spec.grants.contains(&claim.key().to_string()));
        Some(backup.ok_or_else(|| {
            refusal!("no backup {name} allows this claim to be filled from it; run `kubectl holdfast backup restore`")
        }))
    } else {
        None
    }
}

/// A namespace's users may be able to write all of a VolumeBackup, so only the StoredBackup says whose data it is.
pub fn behind<'a>(world: &'a World, request: &BackupRequest) -> Result<&'a Backup, Refusal> {
    let name = request.name();
    let stored = request.stored().ok_or_else(|| {
        refusal!("waiting for VolumeBackup {name} to succeed; its status says why it has not")
    })?;
    let is_own =
        |backup: &&Backup| !backup.spec.foreign && backup.claim_key() == request.claim_key();
    world.backups.named(stored).filter(is_own).ok_or_else(|| {
        refusal!(
            "no target holds the backup {stored} of claim {}, for which VolumeBackup {name} stands",
            request.spec.claim
        )
    })
}

pub fn grant_to_fill(claim: &Claim) -> String {
    format!("{}/{}", claim.key(), claim.meta.uid)
}

pub fn grant(backup: &Backup, grant: String) -> Write {
    let mut grants = backup.spec.grants.clone();
    grants.retain(|other| *other != grant);
    grants.push(grant);
    Write::patch(backup, json!({"spec": {"grants": grants}}))
}

/// The `dataSourceRef` of a claim that has a grant.
pub fn reference(backup: &Backup) -> Value {
    json!({"apiGroup": names::DRIVER, "kind": Kind::StoredBackup.as_str(), "name": backup.name()})
}

/// The least size that holds the data. A directory may have held more than its size.
pub fn least_size(record: &BackupRecord) -> u64 {
    if record.kind.rules().is_sealed() {
        return record.size_bytes;
    }
    record.bytes.div_ceil(1 << 20).saturating_mul(1 << 20)
}

/// Fits `need` to the backup, which keeps its kind and filesystem in any class.
pub fn shape(backup: &Backup, need: &mut Need) -> Result<(), Refusal> {
    let record = backup.record();
    if record.block != need.block {
        return Err(refusal!(
            "backup {} has another volumeMode; give the claim the same",
            backup.name()
        ));
    }
    let like = NodeVolumeSpec {
        kind: record.kind,
        block: record.block,
        fs_type: record.fs_type,
        ..NodeVolumeSpec::default()
    };
    if need.local_path.is_some() && record.kind.rules().is_sealed() {
        return Err(refusal!(
            "backup {} is of an image, which this class cannot hold; use one of Holdfast's own",
            backup.name()
        ));
    }
    need.parameters = shaped_like(&like, need.parameters.clone());
    need.bytes = need.bytes.max(least_size(record));
    need.restores = true;
    Ok(())
}

/// The order that fills a volume from it.
pub fn order(world: &World, backup: &Backup) -> Result<Receive, Refusal> {
    catalog::check_whole(world, backup)?;
    let source = BackupSource {
        stored: backup.name().into(),
        target: backup.spec.target.clone(),
        repository: backup.spec.repository.clone(),
        snapshot: backup.spec.snapshot.clone(),
        bytes: backup.record().bytes,
        takeover: None,
    };
    Ok(Receive {
        goal: Goal::Consistent,
        backup: Some(source.into()),
        ..Receive::default()
    })
}
