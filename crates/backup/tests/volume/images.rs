//! Images.

use crate::fixture::*;
use holdfast_backup::tree::SEGMENT;
use rustix::fs::{FallocateFlags, fallocate};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

const SIZE: u64 = 48 * MIB;

#[test]
fn a_few_changed_ranges_cost_only_their_segments() {
    let vault = Vault::new();
    let mut volume = Followed::new("xfs", &vault);
    let image = volume.path.clone();
    write_at(&image, 0, &noise(1, 32 * MIB as usize));
    resize(&image, SIZE);
    let blobs = vault.blobs();
    let first = volume.pass(&blobs, Route::Direct);
    assert_eq!((first.bytes, volume.read_bytes), (SIZE, 32 * MIB));
    // The first scan found it dirty in the cache.
    volume.pass(&blobs, Route::Direct);

    let mut last = first;
    for (seed, route) in [(2, Route::Direct), (3, Route::Aside)] {
        // A write through the cache can dirty a whole large page.
        rustix::fs::fadvise(
            File::open(&image).unwrap(),
            0,
            None,
            rustix::fs::Advice::DontNeed,
        )
        .unwrap();
        for offset in [5, 7 * MIB + 4096, 20 * MIB - 100] {
            write_at(&image, offset, &noise(seed, 200));
        }
        let blobs = vault.blobs();
        last = volume.pass(&blobs, route);
        let most_read = match route {
            Route::Direct => 4 * SEGMENT,
            Route::Aside => SEGMENT,
        };
        assert!(
            volume.read_bytes <= most_read,
            "{route:?} read {}",
            volume.read_bytes
        );
        assert_eq!(blobs.sent_bytes() / SEGMENT, 4);
        assert_eq!(last, read_all(&blobs, &image).unwrap());
    }
    let restored = vault.restore_by_restic(last.tree, "image");
    assert!(fs::read(restored).unwrap() == fs::read(image).unwrap());
}

#[test]
fn a_restored_image_keeps_its_size_and_its_allocation() {
    let vault = Vault::new();
    let source = vault.home.path().join("source");
    write_at(&source, 2 * MIB + 100, &noise(1, 5000));
    resize(&source, 5 * MIB + 512);
    let merged = read_all(&vault.blobs(), &source).unwrap();
    let mut expected = fs::read(&source).unwrap();
    expected.resize(8 * MIB as usize, 0);

    let [allocated, sparse, small] =
        ["allocated", "sparse", "small"].map(|name| vault.home.path().join(name));
    fallocate(
        File::create(&allocated).unwrap(),
        FallocateFlags::empty(),
        0,
        8 * MIB,
    )
    .unwrap();
    for offset in [0, 2 * MIB, 7 * MIB] {
        write_at(&allocated, offset, b"of another try");
    }
    resize(&sparse, 8 * MIB);
    for image in [&allocated, &sparse] {
        restore_into(&vault.blobs(), merged.tree, image, merged.bytes).unwrap();
        assert!(fs::read(image).unwrap() == expected);
    }
    assert!(fs::metadata(allocated).unwrap().blocks() * 512 >= 8 * MIB);
    assert!(fs::metadata(sparse).unwrap().blocks() * 512 <= 64 << 10);

    resize(&small, 4 * MIB);
    let refusal = |target| {
        restore_into(&vault.blobs(), merged.tree, target, u64::MAX)
            .unwrap_err()
            .to_string()
    };
    assert!(refusal(&small).contains("larger than the target"));
    assert_eq!(fs::metadata(&small).unwrap().len(), 4 * MIB);
    assert!(refusal(&vault.new_folder()).contains("of an image"));
}
