//! Whether there is the time and the room to set changes aside.

use super::meeting::NoInstant;
use super::source::Sources;
use super::stillness::missed;
use super::trackers::has_room_for;
use crate::agent::backends::Source;
use holdfast_plan::agent::pause::Limit;
use std::fmt::Display;
use std::fs::File;

/// No disk is read faster, so there is no sense in keeping a pod waiting for more.
const MOST_BYTES_A_SECOND: u128 = 4 << 30;

/// `cause` says why more has to be read than changed.
pub fn check_fits_pause(
    bytes: u64,
    cause: Option<impl Display>,
    limit: Limit,
) -> Result<(), NoInstant> {
    if u128::from(bytes) * 1000 <= MOST_BYTES_A_SECOND * limit.longest.as_millis() {
        return Ok(());
    }
    let cause = cause
        .map(|cause| format!(", as {cause}"))
        .unwrap_or_default();
    Err(missed(format_args!(
        "{} MiB would have to be read in the pause{cause}, and {}",
        bytes >> 20,
        limit.remedy()
    )))
}

pub fn file_for(sources: &Sources, source: &dyn Source, bytes: u64) -> Result<File, NoInstant> {
    let file = match source.in_pool() {
        Some(volume) => volume.pool.nameless_file().map_err(missed)?,
        None => sources.trackers.scratch.file().map_err(missed)?,
    };
    if !has_room_for(&file, bytes) {
        return Err(missed(format_args!(
            "its node has no room to set {} MiB of changes aside; free some",
            bytes >> 20
        )));
    }
    Ok(file)
}
