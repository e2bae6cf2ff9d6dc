//! The store in a folder.

use crate::fixture::*;
use holdfast_backup::LARGEST_OBJECT;
use rustix::fs::{CWD, Mode, mkfifoat};
use std::fs::{self, File};
use std::os::unix::fs::symlink;

#[test]
fn a_folder_is_a_store() {
    let folder = tempfile::tempdir().unwrap();
    assert_is_a_store(&*folder_store(folder.path()));
}

#[test]
fn no_symlink_leads_out_of_the_folder() {
    let folder = tempfile::tempdir().unwrap();
    let outside = tempfile::tempdir().unwrap();
    let file = outside.path().join("file");
    fs::write(&file, "theirs").unwrap();
    symlink(outside.path(), folder.path().join("way")).unwrap();
    symlink(&file, folder.path().join("link")).unwrap();
    let store = folder_store(folder.path());
    assert_eq!(store.list(""), Ok(vec![]));
    assert_says(store.list("way"), "symlink");
    assert_says(store.read("link"), "symlink");
    assert_says(store.read("way/file"), "symlink");
    assert_says(store.write("way/file", b"ours"), "symlink");
    assert_says(store.delete("way/file"), "symlink");
    store.write("link", b"ours").unwrap();
    assert_eq!(fs::read(file).unwrap(), b"theirs");
}

#[test]
fn a_fifo_or_a_huge_file_is_not_read() {
    let folder = tempfile::tempdir().unwrap();
    mkfifoat(CWD, folder.path().join("fifo"), Mode::RWXU).unwrap();
    let huge = File::create(folder.path().join("huge")).unwrap();
    huge.set_len(LARGEST_OBJECT + 1).unwrap();
    let store = folder_store(folder.path());
    assert_says(store.read("fifo"), "not a regular file");
    assert_says(store.read("huge"), "limit");
}
