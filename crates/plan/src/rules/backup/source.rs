//! Which backup a new claim may be filled from, and what that demands of its volume.

use super::catalog;
use crate::api::NodeVolumeSpec;
use crate::api::backup::BackupRecord;
use crate::api::restore::BackupSource;
use crate::api::transfer::{Goal, Receive};
use crate::base::names;
use crate::base::object::{Key, Kind};
use crate::base::refusal::Refusal;
use crate::engine::Write;
use crate::model::{Backup, BackupRequest, Claim, View, World};
use crate::refusal;
use crate::rules::copies::shaped_like;
use crate::rules::placement::Need;
use serde_json::{Value, json};

/// The name in the claim's data source, if that is of this kind of ours and in no other namespace.
fn source_of_kind(claim: &Claim, kind: Kind) -> Option<&str> {
    let wanted = claim.source.as_ref()?;
    let is_here = |namespace: &String| namespace.is_empty() || *namespace == claim.key().namespace;
    let is_ours =
        wanted.api_group.as_deref() == Some(names::DRIVER) && wanted.kind == kind.as_str();
    (is_ours && wanted.namespace.iter().all(is_here)).then_some(&wanted.name)
}

pub fn stored_named_by(claim: &Claim) -> Option<&str> {
    match claim.source {
        Some(_) => source_of_kind(claim, Kind::StoredBackup),
        None => claim.annotation(names::FILL_FROM),
    }
}

/// The backup that the claim asks for. Nothing if it asks for none.
pub fn of_claim<'a>(world: &'a World, claim: &Claim) -> Option<Result<&'a Backup, Refusal>> {
    if let Some(name) = source_of_kind(claim, Kind::VolumeBackup) {
        let request = world
            .backup_requests
            .get(&Key::new(&claim.key().namespace, name));
        let request = request.ok_or_else(|| refusal!("VolumeBackup {name} does not exist"));
        return Some(request.and_then(|request| behind(world, request)));
    }
    let name = stored_named_by(claim)?;
    // Whether it exists is not told to someone without its grant.
    let backup = world.backups.named(name);
    let backup = backup.filter(|backup| backup.spec.grants.contains(&claim.key().to_string()));
    Some(backup.ok_or_else(|| {
        refusal!("no backup {name} allows this claim to be filled from it; run `kubectl holdfast backup restore`")
    }))
}

/// The claim that a grant is for, if it exists.
pub fn grantee<'a>(world: &'a World, grant: &str) -> Option<&'a Claim> {
    let (namespace, name) = grant.split_once('/')?;
    world.claims.get(&Key::new(namespace, name))
}

/// A claim has been promised it, and waits for its pod.
pub fn is_promised(world: &World, backup: &Backup) -> bool {
    let mut claims = backup
        .spec
        .grants
        .iter()
        .filter_map(|grant| grantee(world, grant));
    claims.any(|claim| claim.is_pending() && stored_named_by(claim) == Some(backup.name()))
}

/// A namespace's users may be able to write all of a VolumeBackup, so only the StoredBackup says whose data it is.
pub fn behind<'a>(world: &'a World, request: &BackupRequest) -> Result<&'a Backup, Refusal> {
    let name = request.name();
    let stored = request.stored().ok_or_else(|| {
        refusal!("waiting for VolumeBackup {name}, which has not succeeded; its status says why")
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

pub fn grant(backup: &Backup, claim: &Key) -> Write {
    let grant = claim.to_string();
    let mut grants = backup.spec.grants.clone();
    grants.retain(|other| *other != grant);
    grants.push(grant);
    Write::patch(backup, json!({"spec": {"grants": grants}}))
}

/// The `dataSourceRef` of a claim that has a grant.
pub fn reference(backup: &Backup) -> Value {
    json!({"apiGroup": names::DRIVER, "kind": Kind::StoredBackup.as_str(), "name": backup.name()})
}

/// The least size that holds the data. A directory may have held more than its size, and an image have grown.
pub fn least_size(record: &BackupRecord) -> u64 {
    let rules = record.kind.rules();
    if rules.is_sealed() && rules.footprint(record.fs_type, record.size_bytes) >= record.bytes {
        return record.size_bytes;
    }
    // A quota also counts the blocks that map a scattered file.
    let roomy = record.bytes.saturating_add(record.bytes / 64);
    roomy.div_ceil(1 << 20).saturating_mul(1 << 20)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::VolumeKind;

    #[test]
    fn a_restore_has_room_for_what_the_backup_holds() {
        let least = |kind, size_mib: u64, held_mib: u64| {
            let record = BackupRecord {
                kind,
                size_bytes: size_mib << 20,
                bytes: held_mib << 20,
                ..BackupRecord::default()
            };
            least_size(&record) >> 20
        };
        assert_eq!(least(VolumeKind::Image, 64, 64), 64);
        assert_eq!(least(VolumeKind::Image, 64, 128), 130);
        assert_eq!(least(VolumeKind::Directory, 64, 1024), 1040);
    }
}
