//! What goes into a backup comes out again.

use crate::kinds;
use crate::site::{SHARED, Site};
use crate::steps::*;
use e2e::*;

/// restic makes no sockets, and gives two names only to a regular file.
const BEYOND_RESTIC: [&str; 3] = ["socket", "pipe2", "b"];

pub fn every_kind_of_file_comes_back_through_holdfast_and_restic(c: &Site) {
    make(c, claim("tree"), "true");
    let source = folder_of(c, &c.volume_of("tree"));
    kinds::fill_with_every_kind(&source);
    let tree = kinds::describe(&source);
    back_up(c, "tree").check(&c.bucket);

    step("Holdfast restores it on the other node");
    holdfast_in_time(c, "backup restore tree --claim tree-again --yes").ok();
    run_on(c, "tree-again", "node-2", "true");
    let restored = folder_of(c, &c.volume_of("tree-again"));
    assert_eq!(kinds::extents(&restored.join("sparse")).len(), 2);
    assert_eq!(kinds::describe(&restored), tree);

    step("restic restores it");
    for name in BEYOND_RESTIC {
        std::fs::remove_file(source.join(name)).unwrap();
    }
    let backup = back_up(c, "tree");
    let out = c.lab.folder.join("restored-by-restic");
    let words = format!("restore {} --target {}", backup.snapshot(), out.display());
    backup.restic(&c.bucket, &words).ok();
    assert_eq!(kinds::describe(&out.join("data")), kinds::describe(&source));
    discard(c, &["tree", "tree-again"]);
}

/// Each claim's name, pool and kind, in the order in which they are written. A raw one is a Block claim.
const IN_USE: [(&str, &str, &str); 5] = [
    ("plain-image", "default", "image"),
    ("xfs-image", "xfs", "image"),
    ("xfs-folder", "xfs", "directory"),
    ("raw-plain", "default", "image"),
    ("raw-btrfs", "btrfs", "image"),
];

fn is_raw(claim: &str) -> bool {
    claim.starts_with("raw")
}

/// The files, in the pod, that each begin with a count and go on with noise.
fn files_in_use() -> String {
    let file = |(claim, ..): (&str, &str, &str)| match is_raw(claim) {
        true => format!("/dev/{claim}"),
        false => format!("/{claim}/file"),
    };
    IN_USE.map(file).join(" ")
}

fn pod_with_all() -> Object {
    let add = |pod: Object, (claim, ..): (&str, &str, &str)| match is_raw(claim) {
        true => pod.device(claim, &format!("/dev/{claim}")),
        false => pod.mount(claim, &format!("/{claim}")),
    };
    IN_USE.into_iter().fold(pod("busy").on("node-1"), add)
}

fn counts(c: &Cluster, pod: &str) -> Vec<u64> {
    let files = files_in_use();
    let script = format!("for file in {files}; do head -c 12 $file; echo; done");
    let found = c.exec(pod, &script);
    found.lines().map(|line| line.parse().unwrap()).collect()
}

pub fn images_in_use_come_back_as_of_one_instant(c: &Site) {
    for (name, pool, kind) in IN_USE {
        c.apply(class(name, json!({"pool": pool, "kind": kind})).annotate(MAX_PAUSE, "1m"));
        let claim = claim(name).class(name);
        c.apply(if is_raw(name) { claim.block() } else { claim });
    }
    c.apply(pod_with_all());
    c.wait_ready("busy");
    let files = files_in_use();
    let digests =
        format!("for file in {files}; do head -c 4194304 $file | tail -c +13 | md5sum; done");
    let fill = noise("$file", 4);
    c.exec(
        "busy",
        &format!(
            "for file in {files}; do {fill}; done
             count() {{ for file in {files}; do printf %012d $1 | dd of=$file conv=notrunc,fsync; done; }}
             count 1; (n=1; while sleep 0.02; do n=$((n+1)); count $n; done) >/dev/null 2>&1 &"
        ),
    );
    let before = c.exec("busy", &digests);
    let owed = counts(c, "busy").into_iter().min().unwrap();
    back_up(c, "plain-image");
    c.delete("pod/busy");

    add_namespace(c, "copy");
    holdfast_in_time(c, "backup restore plain-image --to-namespace copy --yes").ok();
    c.apply(pod_with_all().namespace("copy"));
    c.wait_ready("copy:busy");
    assert_eq!(c.exec("copy:busy", &digests), before);
    let found = counts(c, "copy:busy");
    let last = found[found.len() - 1];
    assert!(
        found.iter().rev().is_sorted() && found[0] <= last + 1,
        "the volumes are of different instants: {found:?}"
    );
    assert!(last >= owed, "{found:?} is from before {owed}");
    backups_of(c, "raw-btrfs")[0].check(&c.bucket);
    c.delete("ns/copy");
    discard(c, &IN_USE.map(|(claim, ..)| claim));
}

pub fn a_second_backup_sends_little(c: &Site) {
    const SIZE: u64 = 32;
    let change = "dd if=/dev/urandom of=/data/file bs=4096 count=1 seek=3000 conv=notrunc,fsync";
    for kind in ["directory", "image"] {
        let name = &format!("growing-{kind}");
        c.apply(class(name, json!({"kind": kind})));
        make(c, claim(name).class(name), &noise("/data/file", SIZE));
        let at_first = c.relay.sent_bytes();
        back_up(c, name);
        let in_between = c.relay.sent_bytes();
        c.exec(name, change);
        back_up(c, name).check(&c.bucket);
        let sent = c.relay.sent_bytes() - in_between;
        assert!(in_between - at_first >= SIZE * MIB);
        assert!(sent < SIZE * MIB / 8, "the {kind} sent {sent} bytes");

        let again = &format!("{name}-again");
        holdfast_in_time(c, &format!("backup restore {name} --claim {again} --yes")).ok();
        let digest = "md5sum /data/file";
        assert_eq!(run_on(c, again, "node-2", digest), c.exec(name, digest));
        discard(c, &[name, again]);
    }
}

pub fn a_shared_folder_serves_as_a_target(c: &Site) {
    make(c, claim("filed"), "echo precious >/data/file");
    let backup = back_up_to(c, "filed", SHARED);
    let folder = c.lab.folder.join(SHARED).join(repository_of(c, "filed"));
    assert_eq!(backup.repository(), folder.to_str().unwrap());
    backup.check(&c.bucket);
    assert_eq!(backup.file(&c.bucket), "precious");
    holdfast_in_time(c, "backup restore filed --claim filed-again --yes").ok();
    assert_eq!(
        run_on(c, "filed-again", "node-2", "cat /data/file"),
        "precious"
    );
    discard(c, &["filed", "filed-again"]);
}
