//! Directory volumes.

use crate::fixture::*;
use holdfast_backup::Error;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;

fn fill(root: &Path) {
    fs::create_dir_all(root).unwrap();
    fs::write(root.join("quote\"back\\slash\u{a0}é"), "odd").unwrap();
    symlink(OsStr::from_bytes(b"to-\xff"), root.join("odd-link")).unwrap();
    fs::write(root.join("segments"), noise(9, 3 * MIB as usize + 5)).unwrap();
    fill_with_every_kind(root);
}

fn change(root: &Path) {
    let at = |name: &str| root.join(name);
    write_at(&at("segments"), MIB + 70_000, b"changed");
    write_at(&at("segments"), 5 * MIB, b"past a hole");
    write_at(&at("a-link"), 100, b"through one name");
    fs::remove_file(at("z-link")).unwrap();
    fs::hard_link(at("program"), at("deep/program")).unwrap();
    punch(&at("sparse"), 3 * MIB, 8192);
    resize(&at("zeros"), 70_001);
    fs::rename(at("deep/er"), at("moved")).unwrap();
    fs::remove_file(at("null")).unwrap();
    fs::create_dir(at("null")).unwrap();
    set_attribute(&at("empty"), "user.large", b"small now");
}

#[test]
fn every_kind_of_file_survives_patches_for_us_and_for_restic() {
    for (filesystem, route) in [
        ("ext4", Route::Direct),
        ("xfs", Route::Aside),
        ("btrfs", Route::Aside),
    ] {
        // XFS shows each ACL twice, so only a restore onto its like looks the same.
        let disk = Mounted::new(filesystem, 600);
        let vault = Vault::within(&disk.path(), |store| store);
        let mut volume = Followed::new(filesystem, &vault);
        let source = volume.path.clone();
        fill(&source);
        let first = volume.pass(&vault.blobs(), Route::Direct);
        let earlier = vault.restore(first);
        assert_same(&source, &earlier);
        assert_eq!(first.files, describe(&source).len() as u64 - 1);

        change(&source);
        let second = volume.pass(&vault.blobs(), route);
        let restored = vault.restore(second);
        assert_same(&source, &restored);
        for name in ["sparse", "zeros"] {
            assert_eq!(
                extents(&source.join(name)),
                extents(&restored.join(name)),
                "{name}"
            );
        }
        let whole = read_all(&vault.blobs(), &source).unwrap();
        assert_eq!((second.bytes, second.files), (whole.bytes, whole.files));
        assert_same_by_restic(&source, &vault.restore_by_restic(second.tree, "data"));
        assert_same(&earlier, &vault.restore(first));
    }
}

/// One change of a few files, with offsets that gather at the edges of blocks and segments.
fn meddle(root: &Path, random: &mut fastrand::Rng) {
    let mut place = || root.join(["a", "b", "d/a", "d/e/b", "z"][random.usize(..5)]);
    let path = place();
    let other = place();
    let edge = [4 << 10, 64 << 10, MIB][random.usize(..3)];
    let offset = (random.u64(..4 * MIB) / edge * edge + random.u64(..3)).saturating_sub(1);
    let length = [1, 5000, 64 << 10, MIB + 1][random.usize(..4)];
    fs::create_dir_all(root.join("d/e")).unwrap();
    // Whichever of these the names do not allow is left out.
    match random.u8(..12) {
        0 => drop(fs::remove_file(path)),
        1 => drop(fs::rename(path, other)),
        2 => drop(fs::hard_link(path, other)),
        3 => drop(fs::rename(
            root.join("d"),
            root.join(format!("d{}", random.u32(..))),
        )),
        4 | 5 => resize(&path, offset),
        6 | 7 if path.exists() => punch(&path, offset, length),
        _ => write_at(&path, offset, &noise(random.u64(..), length as usize)),
    }
}

#[test]
fn passes_over_a_changing_volume_end_in_its_last_state() {
    let seeds = std::env::var("HOLDFAST_SEEDS").map_or(2, |count| count.parse().unwrap());
    let vault = Vault::new();
    for seed in 0..seeds {
        let random = &mut fastrand::Rng::with_seed(seed);
        let blobs = vault.blobs();
        let mut volume = Followed::new(["ext4", "xfs"][seed as usize % 2], &vault);
        let source = volume.path.clone();
        fs::create_dir(&source).unwrap();
        for round in 0..12 {
            eprintln!("seed {seed}, round {round}");
            let routes = [(); 2].map(|()| [Route::Direct, Route::Aside][random.usize(..2)]);
            let mut some = || (0..4).for_each(|_| meddle(&source, random));
            some();
            volume.pass_while(&blobs, routes[0], &mut some);
            some();
            let restored = vault.restore(volume.pass(&blobs, routes[1]));
            assert_same(&source, &restored);
            fs::remove_dir_all(restored).unwrap();
        }
    }
}

#[test]
fn a_restore_into_a_half_filled_volume_gives_the_same_files() {
    let vault = Vault::new();
    let source = vault.new_folder();
    fill(&source);
    rustix::fs::lsetxattr(
        source.join("zeros"),
        &b"user.\xff"[..],
        b"odd",
        rustix::fs::XattrFlags::empty(),
    )
    .unwrap();
    let merged = read_all(&vault.blobs(), &source).unwrap();
    let target = vault.new_folder();
    let cut_short = restore_into(&vault.blobs(), merged.tree, &target, merged.bytes - 1);
    assert!(cut_short.unwrap_err().to_string().contains("larger volume"));
    fs::write(target.join("deep/stray"), "of another try").unwrap();
    restore_into(&vault.blobs(), merged.tree, &target, merged.bytes).unwrap();
    for root in [&source, &target] {
        rustix::fs::lremovexattr(root.join("zeros"), &b"user.\xff"[..]).unwrap();
    }
    assert_same(&source, &target);
}

#[test]
fn a_snapshot_that_restic_took_of_data_is_restored() {
    let vault = Vault::new();
    let home = vault.new_folder();
    let source = home.join("data");
    fill(&source);
    vault.restic(&home, &["backup", "data"]);
    let id = vault.repository.snapshot_ids().unwrap()[0];
    let target = vault.new_folder();
    let tree = vault.repository.snapshot(id).unwrap().tree;
    restore_into(&vault.blobs(), tree, &target, u64::MAX).unwrap();
    assert_same_by_restic(&source, &target);
}

#[test]
fn a_damaged_pack_fails_the_restore_with_its_name() {
    let vault = Vault::new();
    let source = vault.new_folder();
    fs::write(source.join("file"), noise(1, 2 * MIB as usize)).unwrap();
    let merged = read_all(&vault.blobs(), &source).unwrap();
    let packs = folder_store(&vault.path()).list("data").unwrap();
    let pack = packs.iter().max_by_key(|pack| pack.size).unwrap();
    write_at(&vault.path().join(&pack.path), 1000, b"rot");
    let error =
        restore_into(&vault.blobs(), merged.tree, &vault.new_folder(), u64::MAX).unwrap_err();
    assert!(
        error.is_lasting() && error.to_string().contains(&pack.path),
        "{error}"
    );
}

#[test]
fn what_cannot_be_read_or_listed_fails_the_backup() {
    let vault = Vault::new();
    let source = vault.new_folder();
    let mounted = Mounted::within(&source, "ext4", 8);
    let error = read_all(&vault.blobs(), &source).unwrap_err();
    assert!(
        matches!(&error, Error::Failed(why) if why.contains("mounted")),
        "{error}"
    );
    drop(mounted);

    resize(&source.join("vast"), 5 << 40);
    let error = read_all(&vault.blobs(), &source).unwrap_err();
    assert!(
        matches!(&error, Error::Failed(why) if why.contains("vast")),
        "{error}"
    );
}
