//! The ledger's file, which lies beside the mount points.

use holdfast_disk::{Host, Records, Result};
use holdfast_plan::agent::devices::Ledger;
use holdfast_plan::api::devices::MOUNT_FOLDER;
use std::path::Path;

const RECORD: &str = "devices";

pub fn load(host: &Host) -> Result<Ledger> {
    let Some(folder) = host.folder(Path::new(MOUNT_FOLDER))? else {
        return Ok(Ledger::default());
    };
    Ok(Records(folder).read(RECORD)?.unwrap_or_default())
}

/// Writes only if `change` changes it.
pub fn update<T>(host: &Host, change: impl FnOnce(&mut Ledger) -> T) -> Result<T> {
    let before = load(host)?;
    let mut ledger = before.clone();
    let outcome = change(&mut ledger);
    if ledger != before {
        let path = Path::new(MOUNT_FOLDER);
        let location = host.locate(path, &host.mounts()?)?;
        Records(host.make_folder(path, &location.mount)?).write(RECORD, &ledger, &[])?;
    }
    Ok(outcome)
}
