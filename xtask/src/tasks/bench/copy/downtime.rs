//! How long a move keeps its pod down, beside a move of an empty volume.

use super::LastPass;
use super::rsync::Daemon;
use super::subject::{Subject, drop_caches};
use crate::tasks::bench::pairs::{compare, heading, median};
use anyhow::Result;
use xtask::cluster::Cluster;

/// Moves the two in turns, and prints a row with the difference.
fn row(title: &str, empty: &Subject, full: &Subject, last_orders: &str, pairs: u16) -> Result<()> {
    let pair = |_| Ok((empty.downtime("")?, full.downtime(last_orders)?));
    let results = (0..pairs).map(pair).collect::<Result<Vec<_>>>()?;
    let floor = median(results.iter().map(|pair| pair.0));
    let subject = median(results.iter().map(|pair| pair.1));
    let excesses = || results.iter().map(|(empty, full)| full - empty);
    let each: Vec<_> = excesses().map(|it| format!("{it:+.1}")).collect();
    let excess = median(excesses());
    println!(
        "| {title} | {floor:.1} s | {subject:.1} s | {excess:+.1} s | {} |",
        each.join(", ")
    );
    Ok(())
}

pub fn of_large_files(cluster: &Cluster, sizes: &LastPass, pairs: u16) -> Result<()> {
    let LastPass {
        resting_size: size,
        changed,
        ..
    } = *sizes;
    if size == 0 {
        return Ok(());
    }
    let stride = (size / changed.max(1)).max(1);
    let rewrite = format!(
        "for n in $(seq 0 $(({changed} - 1))); do
           dd if=/dev/urandom of=/data/large bs=1M count=1 seek=$((n * {stride})) conv=notrunc
         done"
    );
    println!("\n| Downtime | Empty | Full | Difference | Each pair |\n|---|---|---|---|---|");
    for pool in &sizes.filesystems {
        for class in [pool.clone(), format!("{pool}-image")] {
            let empty = Subject::with_large_file(cluster, &format!("empty-{class}"), &class, 0)?;
            let full = Subject::with_large_file(cluster, &format!("full-{class}"), &class, size)?;
            if class == *pool {
                row(
                    &format!("`{class}`: {size} MiB at rest"),
                    &empty,
                    &full,
                    "",
                    pairs,
                )?;
            }
            let title = format!("`{class}`: {changed} of {size} MiB rewritten");
            row(&title, &empty, &full, &rewrite, pairs)?;
            empty.remove()?;
            full.remove()?;
        }
    }
    Ok(())
}

pub fn of_many_files(cluster: &Cluster, count: u32, pairs: u16) -> Result<()> {
    if count == 0 {
        return Ok(());
    }
    let empty = Subject::with_small_files(cluster, "no-files", 0)?;
    let full = Subject::with_small_files(cluster, "many-files", count)?;
    println!();
    heading(
        "A second `rsync -aHAXS`",
        "Downtime beyond an empty volume's",
    );
    compare(&format!("{count} files at rest"), "s", pairs, |floor| {
        if !floor {
            return Ok(full.downtime("")? - empty.downtime("")?);
        }
        let place = full.place()?;
        let daemon = Daemon::start(cluster, &place)?;
        daemon.copy()?;
        drop_caches()?;
        daemon.copy()
    })?;
    empty.remove()?;
    full.remove()
}
