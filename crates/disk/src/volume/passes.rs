//! The passes of an update, which are kept beside a standby until all of them have arrived.

use super::Volume;
use crate::os::{IoContext, Result, tree};
use rustix::fs::{self, AtFlags, CWD, OFlags};
use std::fs::File;
use std::os::fd::AsRawFd;

impl Volume {
    fn passes_name(&self) -> String {
        format!(".update-{}", self.record.id)
    }

    /// Gives names to these nameless files of the pool, and puts them on stable storage, in place of any others.
    pub fn keep_passes(&self, passes: &[&File]) -> Result<()> {
        self.drop_passes()?;
        let folder = self.pool.volumes.ensure_child(self.passes_name(), 0o700)?;
        for (number, file) in passes.iter().enumerate() {
            let keeping = || folder.doing("keep a pass in", "");
            let nameless = format!("/proc/self/fd/{}", file.as_raw_fd());
            fs::linkat(
                CWD,
                nameless,
                &folder,
                number.to_string(),
                AtFlags::SYMLINK_FOLLOW,
            )
            .io_context(keeping)?;
            file.sync_all().io_context(keeping)?;
        }
        folder.sync()?;
        self.pool.volumes.sync()
    }

    /// Nothing once it has been struck off.
    pub fn kept_pass(&self, number: u32) -> Result<Option<File>> {
        let Some(folder) = self.pool.volumes.child(self.passes_name())? else {
            return Ok(None);
        };
        Ok(folder
            .open(number.to_string(), OFlags::RDONLY)?
            .map(File::from))
    }

    /// Durably, since a pass must not be applied again after a later one.
    pub fn strike_off_pass(&self, number: u32) -> Result<()> {
        let folder = self.pool.volumes.child(self.passes_name())?;
        folder.map_or(Ok(()), |folder| folder.remove(&number.to_string()))
    }

    pub fn drop_passes(&self) -> Result<()> {
        let name = self.passes_name();
        if self.pool.volumes.stat(&name)?.is_none() {
            return Ok(());
        }
        tree::remove(&self.pool.volumes, &name)
    }
}
