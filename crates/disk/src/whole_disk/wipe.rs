//! Wiping a device, and telling whether one is blank.

use super::device::{Device, aligned, read_direct};
use crate::os::{Error, IoContext, Result, effect, sys};
use rustix::fs::OFlags;
use rustix::rand::{GetRandomFlags, getrandom};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};

const CHUNK: u64 = 1 << 20;
/// Partition tables, and the labels of filesystems, RAID sets and volume managers, lie this near to an end.
const EXAMINED: u64 = 1 << 20;
/// This also covers the spare headers of LUKS and the old places of UDF.
const ZEROED: u64 = 8 << 20;
const BETWEEN_CHECKPOINTS: u64 = 256 << 20;
const PROBE_CHUNK: u64 = 1 << 17;

#[derive(Clone, Debug)]
pub enum Method {
    /// Discards the device if it can, and zeroes both ends.
    QuickReset,
    /// The same, but the discard must work.
    Discard,
    Overwrite {
        random_passes: u32,
        zero_passes: u32,
    },
    Command(Vec<String>),
}

impl Device {
    /// Gives a fingerprint of what it left. An overwrite skips the bytes `done`, and reports each durable advance.
    pub fn wipe(
        &self,
        method: &Method,
        done: u64,
        checkpoint: &mut dyn FnMut(u64) -> Result<()>,
    ) -> Result<String> {
        let wiping = || format!("wipe {}", self.path.display());
        let file = self.claim(OFlags::WRONLY | OFlags::DIRECT)?;
        match method {
            Method::QuickReset | Method::Discard => {
                let discarded = sys::discard(&file, &mut [0, self.size_bytes]);
                if let (Method::Discard, Err(error)) = (method, discarded) {
                    let remedy = "if it has no discard, set the class's blockCleanerCommand to /scripts/dd_zero.sh";
                    return Err(Error::Invalid(format!(
                        "cannot discard {}: {error}; {remedy}",
                        self.path.display()
                    )));
                }
                effect::done("discard");
                for end in self.ends(ZEROED) {
                    overwrite(&file, end, false).io_context(wiping)?;
                }
            }
            Method::Overwrite {
                random_passes,
                zero_passes,
            } => {
                let size = self.size_bytes;
                let mut done = done;
                while done < size.saturating_mul((random_passes + zero_passes).into()) {
                    let pass = done / size;
                    let start = done % size;
                    let end = size.min(start + BETWEEN_CHECKPOINTS);
                    overwrite(&file, start..end, pass < (*random_passes).into())
                        .io_context(wiping)?;
                    done += end - start;
                    checkpoint(done)?;
                }
            }
            Method::Command(command) => {
                // The usual tools claim the device themselves.
                drop(file);
                run(command, &self.node()?)?;
                self.claim(OFlags::RDONLY)?.sync_all().io_context(wiping)?;
                return Ok(examine(self)?.fingerprint);
            }
        }
        // The kernel forgets the last tenant's partitions. It refuses for a device that cannot have any.
        let _ = sys::reread_partitions(&file);
        Ok(examine(self)?.fingerprint)
    }

    fn ends(&self, length: u64) -> [Range<u64>; 2] {
        [
            0..length.min(self.size_bytes),
            self.size_bytes.saturating_sub(length)..self.size_bytes,
        ]
    }
}

fn overwrite(file: &File, range: Range<u64>, random: bool) -> io::Result<()> {
    let mut storage = Vec::new();
    let buffer = aligned(&mut storage, CHUNK as usize);
    for offset in range.clone().step_by(CHUNK as usize) {
        let chunk = &mut buffer[..CHUNK.min(range.end - offset) as usize];
        let mut filled = 0;
        while random && filled < chunk.len() {
            filled += rustix::io::retry_on_intr(|| {
                getrandom(&mut chunk[filled..], GetRandomFlags::empty())
            })?;
        }
        file.write_all_at(chunk, offset)?;
    }
    file.sync_all()?;
    effect::done("overwrite");
    Ok(())
}

fn run(command: &[String], node: &str) -> Result<()> {
    let running = || format!("run the class's blockCleanerCommand {command:?}");
    let (program, arguments) = command
        .split_first()
        .ok_or(io::ErrorKind::InvalidInput)
        .io_context(running)?;
    // Its output goes to the agent's log.
    let status = Command::new(program)
        .args(arguments)
        .env("LOCAL_PV_BLKDEVICE", node)
        .stdin(Stdio::null())
        .status();
    match status.io_context(running)? {
        status if status.success() => {
            effect::done("run cleaner");
            Ok(())
        }
        status => Err(io::Error::other(format!(
            "it ended with {status}; see the agent's log"
        )))
        .io_context(running),
    }
}

/// What a device's first and last MiB hold.
struct Ends {
    are_blank: bool,
    /// Records keep it, so its sum must never change.
    fingerprint: String,
}

fn examine(device: &Device) -> Result<Ends> {
    let mut blank = true;
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    for end in device.ends(EXAMINED) {
        for offset in end.clone().step_by(PROBE_CHUNK as usize) {
            let bytes = read_direct(device, offset, PROBE_CHUNK.min(end.end - offset) as usize);
            let bytes = bytes.io_context(|| format!("read {}", device.path.display()))?;
            // Some flash reads as ones after a discard.
            blank &= matches!(bytes[0], 0 | 0xff) && bytes[1..] == bytes[..bytes.len() - 1];
            for word in bytes.as_chunks().0 {
                hash = (hash ^ u64::from_le_bytes(*word))
                    .wrapping_mul(0x0100_0000_01b3)
                    .rotate_left(29);
            }
        }
    }
    Ok(Ends {
        are_blank: blank,
        fingerprint: format!("{hash:016x}"),
    })
}

pub(super) fn sign_of_data(device: &Device, wiped: Option<&str>) -> Result<Option<String>> {
    let ends = examine(device)?;
    if ends.are_blank || wiped == Some(&ends.fingerprint) {
        return Ok(None);
    }
    Ok(Some("its first or last MiB is not blank".into()))
}
