//! A pool: a folder on the node, known by the id that is stored in it.
//!
//! ```text
//! PATH/.holdfast/            only root may enter; the rest of PATH is free for other data
//!     pool.json              the id
//!     records/ID.json        one record for each volume; the folder bears the pool's lock
//!     volumes/ID             its folder, subvolume or image
//!     volumes/.update-ID/N   the passes that a standby has yet to apply
//! ```
//!
//! An open pool keeps its disk busy, so it is opened for one operation and dropped.

pub mod record;
pub mod visits;

use self::record::Records;
use self::visits::Visit;
use crate::os::mount_table::Mount;
use crate::os::quota::Quotas;
use crate::os::{Error, Folder, Host, IoContext, Result, Usage};
use rustix::fs::OFlags;
use rustix::fs::{self, Mode};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::path::{Path, PathBuf};

const OWN_FOLDER: &str = ".holdfast";
const IDENTITY: &str = "pool.json";
const RECORDS: &str = "records";
const VOLUMES: &str = "volumes";

#[derive(Serialize, Deserialize)]
struct Identity {
    id: String,
}

#[derive(Debug)]
pub struct Pool {
    pub id: String,
    /// The configured path.
    pub base: Folder,
    pub records: Records,
    pub volumes: Folder,
    pub(crate) sysfs: PathBuf,
    visit: Option<Visit>,
}

impl Pool {
    /// Opens the pool at `path`, whichever it is. Nothing means that the path has never held one.
    pub fn find(host: &Host, path: &Path) -> Result<Option<Self>> {
        let Some(base) = host.folder(path)? else {
            return Ok(None);
        };
        let Some(own) = base.child(OWN_FOLDER)? else {
            return Ok(None);
        };
        let shown = own.path().display();
        let stat = fs::fstat(&own).io_context(|| own.doing("examine", ""))?;
        if stat.st_uid != rustix::process::geteuid().as_raw() {
            return Err(Error::Damaged(format!(
                "{shown} belongs to another user; check it, then give it to root"
            )));
        }
        let identity = own.read(IDENTITY)?;
        let records = own.child(RECORDS)?;
        let volumes = own.child(VOLUMES)?;
        let Some(identity) = identity else {
            for folder in records.iter().chain(&volumes) {
                if !folder.is_empty()? {
                    return Err(Error::Damaged(format!(
                        "{shown} has volumes but no {IDENTITY}; restore that file"
                    )));
                }
            }
            return Ok(None);
        };
        let Identity { id } = record::decode(&identity, &own.path().join(IDENTITY))?;
        match records.zip(volumes) {
            Some((records, volumes)) => Ok(Some(Self {
                id,
                base,
                records: Records(records),
                volumes,
                sysfs: host.sysfs(),
                visit: None,
            })),
            None => Err(Error::Damaged(format!(
                "{shown} lacks its {RECORDS} or {VOLUMES} folder; restore it"
            ))),
        }
    }

    /// Opens the pool at `path` only if it is the pool `id`.
    pub fn open(host: &Host, path: &Path, id: &str) -> Result<Self> {
        let away = || {
            Error::Offline(format!(
                "pool {id} is no longer at {}; mount its disk there",
                path.display()
            ))
        };
        Self::find(host, path)?
            .filter(|pool| pool.id == id)
            .ok_or_else(away)
    }

    /// Makes a pool at `path`, which `mount` must hold. The mode of an existing folder is left alone.
    pub fn set_up(host: &Host, path: &Path, mount: &Mount) -> Result<Self> {
        let base = host.make_folder(path, mount)?;
        if let Some(pool) = Self::find(host, path)? {
            return Ok(pool);
        }
        let own = base.ensure_child(OWN_FOLDER, 0o700)?;
        fs::fchmod(&own, Mode::RWXU).io_context(|| own.doing("set the mode of", ""))?;
        let records = own.ensure_child(RECORDS, 0o700)?;
        let volumes = own.ensure_child(VOLUMES, 0o700)?;
        visits::lock_for_setting_up(&own, path)?;
        let mut random = [0; 16];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())
            .io_context(|| "choose a pool's id")?;
        let id = format!("{:032x}", u128::from_le_bytes(random));
        own.replace(
            IDENTITY,
            &record::encode(&Identity { id: id.clone() })?,
            &[&records, &volumes, &own, &base],
        )?;
        Ok(Self {
            id,
            base,
            records: Records(records),
            volumes,
            sysfs: host.sysfs(),
            visit: None,
        })
    }

    /// The figures of the pool's whole filesystem.
    pub fn space(&self) -> Result<Usage> {
        Usage::of_filesystem(&self.volumes).io_context(|| self.base.doing("measure", ""))
    }

    /// An empty file among the volumes, with no name to leak.
    pub fn nameless_file(&self) -> Result<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = fs::openat(&self.volumes, ".", flags, Mode::RUSR | Mode::WUSR);
        file.map(File::from)
            .io_context(|| self.volumes.doing("make a file in", ""))
    }

    /// Whether new directories are held to their size.
    pub fn has_quotas(&self) -> Result<bool> {
        Ok(Quotas::of(&self.volumes)?.are_enforced())
    }
}
