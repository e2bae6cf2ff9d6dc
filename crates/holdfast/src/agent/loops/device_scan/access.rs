//! Everything that opens a device. Each call has a thread and a deadline, so a device that hangs holds up no other.

use crate::agent::state::Machine;
use holdfast_disk::whole_disk::{self, Listed};
use holdfast_disk::{Error, Host, IoContext, Result};
use holdfast_plan::agent::devices::{Contents, Device, LABEL, Probe, Signature};
use holdfast_plan::api::devices::PoolFilesystem;
use holdfast_plan::base::refusal::Refusal;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(20);
/// Sampling costs hundreds of seeks, so a device that is not blank is read again only this often.
const RESAMPLE: Duration = Duration::from_secs(60);

pub struct Access {
    machine: Arc<Machine>,
    /// The calls that outlasted their deadline, by the device's name.
    overdue: BTreeMap<String, JoinHandle<()>>,
    /// What each device was last judged by, by identity.
    readings: BTreeMap<String, (Instant, whole_disk::Contents)>,
}

impl Access {
    pub fn new(machine: Arc<Machine>) -> Self {
        Self {
            machine,
            overdue: BTreeMap::new(),
            readings: BTreeMap::new(),
        }
    }

    /// Has every device read afresh.
    pub fn forget(&mut self) {
        self.readings.clear();
    }

    pub fn format(
        &mut self,
        listed: &Listed,
        identity: &str,
        filesystem: PoolFilesystem,
        uuid: String,
    ) -> Result<()> {
        let Some((_, judged)) = self.readings.remove(identity) else {
            return Err(Error::NotNow("it has not been read yet".into()));
        };
        self.call(listed, identity, move |device, host| {
            device.format_pool(host, &judged, on_disk(filesystem), &uuid, LABEL)
        })
    }

    /// Says whether the pool has quotas.
    pub fn mount(
        &mut self,
        listed: &Listed,
        identity: &str,
        filesystem: PoolFilesystem,
        uuid: String,
        path: PathBuf,
    ) -> Result<bool> {
        self.call(listed, identity, move |device, host| {
            device.mount_pool(host, on_disk(filesystem), &uuid, &path)
        })
    }

    fn contents(&mut self, listed: &Listed, identity: &str) -> Result<whole_disk::Contents> {
        self.readings.retain(|_, (at, _)| at.elapsed() < RESAMPLE);
        if let Some((_, contents)) = self.readings.get(identity)
            && contents.fingerprint.is_some()
        {
            return Ok(contents.clone());
        }
        let contents = self.call(listed, identity, |device, _| device.contents())?;
        let reading = (Instant::now(), contents.clone());
        self.readings.insert(identity.into(), reading);
        Ok(contents)
    }

    fn call<T: Send + 'static>(
        &mut self,
        listed: &Listed,
        identity: &str,
        work: impl FnOnce(&whole_disk::Device, &Host) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let slow = || Error::NotNow("it is slow to answer, and is being waited for".into());
        self.overdue.retain(|_, thread| !thread.is_finished());
        if self.overdue.contains_key(&listed.name) {
            return Err(slow());
        }
        let (sender, answer) = mpsc::channel();
        let machine = self.machine.clone();
        let target = listed.clone();
        let identity = identity.to_owned();
        let thread = std::thread::Builder::new().spawn(move || {
            let device = target.open(&identity);
            let _ = sender.send(device.and_then(|device| work(&device, &machine.host)));
        });
        let thread = thread.io_context(|| "start a thread")?;
        answer.recv_timeout(PATIENCE).unwrap_or_else(|_| {
            self.overdue.insert(listed.name.clone(), thread);
            Err(slow())
        })
    }
}

/// Answers the planner's questions.
pub struct Prober<'a> {
    pub access: &'a mut Access,
    pub listed: &'a [Listed],
    /// Why the ledger cannot be read. Without it, no device can be judged.
    pub damage: Option<&'a Error>,
}

impl<'a> Prober<'a> {
    fn find<'d>(&self, device: &'d Device) -> Result<(&'a Listed, &'d str), Refusal> {
        if let Some(damage) = self.damage {
            return Err(damage.to_string().into());
        }
        let listed = self.listed.iter().find(|it| it.name == device.name);
        let found = listed.zip(device.identity.as_deref());
        found.ok_or_else(|| "it cannot be identified".into())
    }
}

impl Probe for Prober<'_> {
    fn contents(&mut self, device: &Device) -> Result<Contents, Refusal> {
        let (listed, identity) = self.find(device)?;
        let read = self.access.contents(listed, identity);
        let read = read.map_err(|error| error.to_string())?;
        Ok(Contents {
            signature: read.signature.map(|it| Signature {
                kind: it.kind,
                uuid: it.uuid,
                label: it.label,
            }),
            fingerprint: read.fingerprint,
            has_remnants: read.has_remnants,
            unfinished: read.unfinished,
        })
    }

    fn user(&mut self, device: &Device) -> Result<Option<String>, Refusal> {
        let (listed, identity) = self.find(device)?;
        let user = self
            .access
            .call(listed, identity, |it, host| it.any_user(host));
        user.map_err(|error| error.to_string().into())
    }
}

fn on_disk(filesystem: PoolFilesystem) -> whole_disk::PoolFilesystem {
    match filesystem {
        PoolFilesystem::Xfs => whole_disk::PoolFilesystem::Xfs,
        PoolFilesystem::Btrfs => whole_disk::PoolFilesystem::Btrfs,
    }
}
