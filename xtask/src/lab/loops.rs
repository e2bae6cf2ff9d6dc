//! Loop devices belong to the whole machine, so a lab finds its own by what backs them.

use crate::cmd;
use crate::process::Run;
use anyhow::Result;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loop {
    pub path: String,
    /// The device number of the backing file's filesystem.
    pub device: u64,
    pub inode: u64,
}

pub fn all() -> Result<Vec<Loop>> {
    let parse = |line: &str| {
        let [path, device, inode] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let (major, minor) = device.split_once(':')?;
        let device = rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?);
        Some(Loop {
            path: path.into(),
            device,
            inode: inode.parse().ok()?,
        })
    };
    let listing = cmd!("losetup", "-nl", "-O", "NAME,BACK-MAJ:MIN,BACK-INO").read()?;
    Ok(listing.lines().filter_map(parse).collect())
}

/// Those backed by this very file.
pub fn backed_by(file: &Path) -> Result<Vec<Loop>> {
    let about = fs::metadata(file)?;
    let mut found = all()?;
    found.retain(|found| found.device == about.dev() && found.inode == about.ino());
    Ok(found)
}

/// Those backed by any file under the folder.
pub fn backed_under(folder: &Path) -> Result<Vec<Loop>> {
    let Ok(about) = fs::metadata(folder) else {
        return Ok(Vec::new());
    };
    let mut found = all()?;
    found.retain(|found| found.device == about.dev());
    if !found.is_empty() {
        let inodes = cmd!("find", folder, "-xdev", "-type", "f", "-printf", "%i\n")
            .outcome()?
            .stdout;
        found.retain(|found| inodes.lines().any(|inode| inode.parse() == Ok(found.inode)));
    }
    Ok(found)
}

/// Those stacked on this one: on the device itself (the kubelet's, for a Block volume), or on a file in it.
pub fn stacked_on(outer: &Loop) -> Result<Vec<Loop>> {
    let about = fs::metadata(&outer.path)?;
    let stacked = |inner: &Loop| {
        inner.device == about.rdev() || (inner.device, inner.inode) == (about.dev(), about.ino())
    };
    Ok(all()?.into_iter().filter(stacked).collect())
}

pub fn detach(device: &Loop) -> Result<()> {
    // It may have let go by itself, and be someone else's by now.
    if all()?.contains(device) {
        stacked_on(device)?.iter().try_for_each(detach)?;
    }
    if all()?.contains(device) {
        cmd!("losetup", "-d", device.path).outcome()?;
    }
    Ok(())
}
