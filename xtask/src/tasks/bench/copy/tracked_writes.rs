//! What the tracker costs a pod that writes.
//!
//! It watches a whole device, so the floor is the same volume while nothing on its pool is tracked.

use super::LastPass;
use super::subject::Subject;
use crate::tasks::bench::pairs::{compare, heading};
use anyhow::{Context, Result};
use serde_json::Value;
use xtask::cluster::Cluster;
use xtask::image::Image;
use xtask::tools;

const IMAGE: &str = "lab.invalid/tracked-fio:1";
const FIO: &str = "fio --name=job --filename=/data/file --size=256m --output-format=json";

pub fn measure(cluster: &Cluster, sizes: &LastPass, pairs: u16) -> Result<()> {
    let seconds = sizes.write_time;
    if seconds == 0 {
        return Ok(());
    }
    tools::debian(&[("fio", "fio")])?;
    cluster
        .lab
        .add_image(&Image::with_programs(IMAGE, &["fio"])?)?;
    let overwrite = format!(
        "{FIO} --rw=randwrite --bs=8k --fdatasync=1 --time_based --ramp_time=2 --runtime={seconds}"
    );
    println!();
    heading("Untracked", "Tracked");
    for pool in &sizes.filesystems {
        for class in [pool.clone(), format!("{pool}-image")] {
            let set = format!("fio-{class}");
            let subject = Subject::start(cluster, &set, 512, |it| it.class(&class).image(IMAGE))?;
            subject.forbid_eviction()?;
            subject.exec(&format!(
                "{FIO} --rw=write --bs=1m --direct=1 --end_fsync=1"
            ))?;
            subject.exec(&overwrite)?;
            compare(
                &format!("`{class}`: 8 KiB synced overwrites"),
                "IOPS",
                pairs,
                |floor| {
                    // The floor gets a draft too, so that both find the caches and the disk alike.
                    let order = subject.draft()?;
                    if floor {
                        subject.cancel(&order)?;
                    }
                    let report: Value = serde_json::from_str(&subject.exec(&overwrite)?)?;
                    if !floor {
                        subject.cancel(&order)?;
                    }
                    let iops = report["jobs"][0]["write"]["iops"].as_f64();
                    iops.context("fio reported no IOPS")
                },
            )?;
            subject.remove()?;
        }
    }
    Ok(())
}
