//! Backups and restores, beside restic on the same node, the same data and the same S3 server.

mod memory;
mod rivals;

use super::copy::subject::Subject;
use super::pairs::{compare, heading};
use anyhow::Result;
use memory::Peaks;
use rivals::Rivals;
use serde_json::json;
use std::fs::File;
use std::io::Write;
use xtask::bucket::Bucket;
use xtask::cluster::Cluster;
use xtask::image::Image;
use xtask::lab::Options;
use xtask::objects::class;
use xtask::postgres::Database;
use xtask::wait;

/// It has the data, its agent and restic.
const NODE: &str = "node-1";
/// It has the controller, and no volumes.
const CONTROLLERS_NODE: &str = "node-2";
/// Among how many places of the image its changes are spread.
const PLACES: u32 = 8;

#[derive(clap::Args)]
#[group(id = "backup")]
pub struct Arguments {
    /// The size of the database that is backed up and restored; 0 leaves it out
    #[arg(long, default_value_t = 4096, value_name = "MIB")]
    database_size: u32,
    /// How many small files are backed up and restored; 0 leaves them out
    #[arg(long, default_value_t = 100_000, value_name = "COUNT")]
    small_files: u32,
    /// The size of the image of which 1% changes before each backup; 0 leaves it out
    #[arg(long, default_value_t = 8192, value_name = "MIB")]
    image_size: u32,
    /// For how many files the peak memory is measured; 0 leaves them out
    #[arg(long, default_value_t = 1_000_000, value_name = "COUNT")]
    many_files: u32,
    /// For how much data that compresses well the peak memory is measured; 0 leaves it out
    #[arg(long, default_value_t = 20_480, value_name = "MIB")]
    compressible_size: u32,
    /// How many times each time is measured
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    pairs: u16,
}

impl Arguments {
    pub fn run(&self) -> Result<()> {
        let bucket = Bucket::plain()?;
        let options = Options {
            realistic: true,
            ..Options::nodes(2)
        };
        let cluster = Cluster::up("bench", &options)?;
        let _relay = bucket.serve(&cluster.lab)?;
        cluster.reporting(|| {
            install(&cluster, &bucket)?;
            heading("restic", "Holdfast");
            self.of_database(&cluster, &bucket)?;
            self.of_small_files(&cluster, &bucket)?;
            self.of_changed_image(&cluster, &bucket)?;
            println!("\n| Peak memory | restic | The agent | Ratio | The controller |");
            println!("|---|---|---|---|---|");
            self.memory_for_many_files(&cluster, &bucket)?;
            self.memory_for_compressible_data(&cluster, &bucket)?;
            let idle = cluster.memory(&cluster.agent(NODE)?, "VmRSS")?;
            println!("\nThe agent after all this: {idle:.1} MiB");
            Ok(())
        })
    }

    fn first_backup_and_restore(&self, rivals: &Rivals, title: &str) -> Result<()> {
        compare(
            &format!("First backup: {title}"),
            "s",
            self.pairs,
            |floor| {
                rivals.start_afresh(floor)?;
                rivals.back_up(floor)
            },
        )?;
        compare(&format!("Restore: {title}"), "s", self.pairs, |floor| {
            rivals.restore(floor)
        })?;
        rivals.clear()
    }

    fn of_database(&self, cluster: &Cluster, bucket: &Bucket) -> Result<()> {
        let scale = self.database_size / 15;
        if scale == 0 {
            return Ok(());
        }
        cluster.lab.add_image(&Image::postgres()?)?;
        let database = Database::new(cluster, "db");
        database.start("holdfast", scale)?;
        database.fill(scale)?;
        database.sql("checkpoint")?;
        let rivals = Rivals::new(cluster, bucket, &database.claims())?;
        let title = format!("a database of {} MiB", self.database_size);
        self.first_backup_and_restore(&rivals, &title)?;
        database.remove()?;
        cluster.wait_none("nodevolumes")
    }

    fn of_small_files(&self, cluster: &Cluster, bucket: &Bucket) -> Result<()> {
        if self.small_files == 0 {
            return Ok(());
        }
        let subject = Subject::with_small_files(cluster, "small", self.small_files)?;
        let rivals = Rivals::new(cluster, bucket, &[subject.claim()])?;
        self.first_backup_and_restore(&rivals, &format!("{} small files", self.small_files))?;
        subject.remove()
    }

    /// The same places change each time, so that each rival finds 1% changed since its own last backup.
    fn of_changed_image(&self, cluster: &Cluster, bucket: &Bucket) -> Result<()> {
        let size = self.image_size;
        if size == 0 {
            return Ok(());
        }
        cluster
            .api()?
            .apply(class("images", json!({"kind": "image"})))?;
        let room = size + size / 16 + 256;
        let subject = Subject::start(cluster, "image", room, |it| it.class("images"))?;
        let dd = "dd if=/dev/urandom of=/data/large iflag=fullblock conv=notrunc,fsync";
        subject.exec(&format!("{dd} bs=1M count={size}"))?;
        let rivals = Rivals::new(cluster, bucket, &[subject.claim()])?;
        for floor in [true, false] {
            rivals.start_afresh(floor)?;
            rivals.back_up(floor)?;
        }
        let stride = size * 256 / PLACES;
        let count = stride.div_ceil(100);
        let change = format!(
            "for n in $(seq 0 {}); do {dd} bs=4096 count={count} seek=$((n * {stride})); done",
            PLACES - 1
        );
        let title = format!("Next backup: 1% of an image of {size} MiB");
        compare(&title, "s", self.pairs, |floor| {
            subject.exec(&change)?;
            rivals.back_up(floor)
        })?;
        rivals.clear()?;
        subject.remove()
    }

    fn memory_for_many_files(&self, cluster: &Cluster, bucket: &Bucket) -> Result<()> {
        if self.many_files == 0 {
            return Ok(());
        }
        let subject = Subject::with_small_files(cluster, "many", self.many_files)?;
        memory_row(subject, bucket, &format!("{} files", self.many_files))
    }

    fn memory_for_compressible_data(&self, cluster: &Cluster, bucket: &Bucket) -> Result<()> {
        let size = self.compressible_size;
        if size == 0 {
            return Ok(());
        }
        let subject = Subject::start(cluster, "text", size + 256, |it| it)?;
        let folder = cluster.lab.path_on(NODE, &subject.place()?.path)?;
        write_compressible(File::create(folder.join("large"))?, size)?;
        memory_row(subject, bucket, &format!("{size} MiB that compress well"))
    }
}

/// First with no target, to show what having one costs an idle agent.
fn install(cluster: &Cluster, bucket: &Bucket) -> Result<()> {
    let api = cluster.api()?;
    let taint = json!({"spec": {"taints": [{"key": "aside", "effect": "NoSchedule"}]}});
    api.patch(&format!("node/{CONTROLLERS_NODE}"), &taint)?;
    let place = json!({"kubernetes.io/hostname": CONTROLLERS_NODE});
    let mut values = json!({"controller": {"replicas": 1, "nodeSelector": place, "tolerations": [{"key": "aside"}]}});
    cluster.install(values.clone())?;
    let without = cluster.memory(&cluster.agent(NODE)?, "VmRSS")?;
    values["backup"] = json!({"targets": [bucket.target("default")?], "pruneDelay": "0s"});
    cluster.install(values)?;
    wait::until("the agent to offer backups", || {
        let inventory = api.get(&format!("nodeinventory/{NODE}"))?;
        anyhow::ensure!(
            inventory["status"]["backupOffer"].is_object(),
            "it does not"
        );
        Ok(())
    })?;
    let with = cluster.memory(&cluster.agent(NODE)?, "VmRSS")?;
    println!("An idle agent: {without:.1} MiB with no target, and {with:.1} MiB with one\n");
    Ok(())
}

/// Text with a number every 64 KiB, so that no part of it is the same as another.
fn write_compressible(mut file: File, mebibytes: u32) -> Result<()> {
    let mut block = b"a line of a log that says little".repeat(2048);
    for number in 0..u64::from(mebibytes) * 16 {
        block[..8].copy_from_slice(&number.to_le_bytes());
        file.write_all(&block)?;
    }
    Ok(())
}

fn memory_row(subject: Subject, bucket: &Bucket, title: &str) -> Result<()> {
    let cluster = subject.cluster;
    let rivals = Rivals::new(cluster, bucket, &[subject.claim()])?;
    let peaks_of = |floor| {
        rivals.start_afresh(floor)?;
        Peaks::during(&cluster.lab, || rivals.back_up(floor).map(drop))
    };
    let restic = peaks_of(true)?.restic;
    let Peaks {
        agent, controller, ..
    } = peaks_of(false)?;
    println!(
        "| {title} | {restic:.0} MiB | {agent:.0} MiB | {:.2} | {controller:.0} MiB |",
        agent / restic
    );
    rivals.clear()?;
    subject.remove()
}
