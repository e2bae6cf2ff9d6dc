//! A tree with every kind of file, and an independent description of any tree. The cluster scenarios use it too.

use rustix::fs::{
    self as sys, AtFlags, CWD, FileType, Mode, SeekFrom, Timespec, Timestamps, XattrFlags,
};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new()
        .update(&seed.to_le_bytes())
        .finalize_xof()
        .fill(&mut bytes);
    bytes
}

pub fn write_at(path: &Path, offset: u64, bytes: &[u8]) {
    let file = File::options()
        .create(true)
        .truncate(false)
        .write(true)
        .open(path)
        .unwrap();
    file.write_all_at(bytes, offset).unwrap();
}

pub fn set_times(path: &Path, seconds: i64) {
    let time = |tv_nsec| Timespec {
        tv_sec: seconds,
        tv_nsec,
    };
    let times = Timestamps {
        last_access: time(7),
        last_modification: time(123_456_789),
    };
    sys::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW).unwrap();
}

/// An ACL that lets user 1234 read.
pub fn acl() -> Vec<u8> {
    let entries: [(u16, u16, u32); 5] = [
        (1, 7, !0),
        (2, 4, 1234),
        (4, 5, !0),
        (0x10, 5, !0),
        (0x20, 0, !0),
    ];
    let bytes = |(tag, allow, id): (u16, u16, u32)| {
        [
            &tag.to_le_bytes()[..],
            &allow.to_le_bytes(),
            &id.to_le_bytes(),
        ]
        .concat()
    };
    2u32.to_le_bytes()
        .into_iter()
        .chain(entries.into_iter().flat_map(bytes))
        .collect()
}

pub fn set_attribute(path: &Path, name: &str, value: &[u8]) {
    sys::lsetxattr(path, name, value, XattrFlags::empty()).unwrap();
}

pub fn fill_with_every_kind(root: &Path) {
    let at = |name: &str| root.join(name);
    fs::create_dir_all(at("deep/er/empty")).unwrap();
    fs::write(at("empty"), "").unwrap();
    fs::write(at("deep/large"), noise(1, 700_001)).unwrap();
    fs::write(at("zeros"), vec![0; 200_000]).unwrap();
    fs::write(root.join(OsStr::from_bytes(b"not-\xff\xfe-utf8\n")), "odd").unwrap();
    fs::write(at(&"n".repeat(255)), "long").unwrap();
    write_at(&at("sparse"), 8192, &noise(2, 4096));
    write_at(&at("sparse"), 3 << 20, &noise(3, 80 << 10));
    File::options()
        .write(true)
        .open(at("sparse"))
        .unwrap()
        .set_len(9 << 20)
        .unwrap();
    symlink("/etc/passwd", at("absolute")).unwrap();
    symlink("../../nowhere", at("deep/dangling")).unwrap();
    for (name, kind) in [
        ("pipe", FileType::Fifo),
        ("socket", FileType::Socket),
        ("null", FileType::CharacterDevice),
    ] {
        sys::mknodat(
            CWD,
            at(name),
            kind,
            Mode::from_raw_mode(0o640),
            sys::makedev(1, 3),
        )
        .unwrap();
    }
    sys::mknodat(
        CWD,
        at("block"),
        FileType::BlockDevice,
        Mode::empty(),
        sys::makedev(240, 77),
    )
    .unwrap();
    for (first, second) in [
        ("deep/large", "a-link"),
        ("deep/large", "z-link"),
        ("pipe", "pipe2"),
        ("absolute", "b"),
    ] {
        fs::hard_link(at(first), at(second)).unwrap();
    }
    fs::write(at("program"), "#!").unwrap();
    for name in ["program", "absolute", "pipe", "deep", ""] {
        lchown(at(name), Some(999), Some(70_000)).unwrap();
    }
    fs::set_permissions(at("program"), Permissions::from_mode(0o6755)).unwrap();
    fs::set_permissions(at("deep/er"), Permissions::from_mode(0o1000)).unwrap();
    set_attribute(
        &at("program"),
        "security.capability",
        &[[1, 0, 0, 2, 0, 4, 0, 0].as_slice(), &[0; 12]].concat(),
    );
    set_attribute(&at("empty"), "user.large", &noise(4, 2000));
    set_attribute(&at("empty"), "user.empty", b"");
    set_attribute(&at("absolute"), "trusted.on-a-symlink", b"yes");
    for name in ["sparse", "pipe", "deep"] {
        set_attribute(&at(name), "system.posix_acl_access", &acl());
    }
    set_attribute(&at("deep"), "system.posix_acl_default", &acl());
    for (name, seconds) in [
        ("empty", -86_400),
        ("absolute", 1),
        ("pipe", 2),
        ("deep", 1 << 30),
        ("", 5),
    ] {
        set_times(&at(name), seconds);
    }
}

/// All that a copy must keep, read without the engine's help.
pub fn describe(root: &Path) -> BTreeMap<PathBuf, String> {
    let mut facts = BTreeMap::new();
    let mut inodes = BTreeMap::new();
    let mut waiting = vec![PathBuf::new()];
    while let Some(relative) = waiting.pop() {
        let path = root.join(&relative);
        let stat = fs::symlink_metadata(&path).unwrap();
        let first_name = inodes.entry(stat.ino()).or_insert(relative.clone()).clone();
        let content = if stat.is_dir() {
            let mut names: Vec<_> = fs::read_dir(&path)
                .unwrap()
                .map(|entry| entry.unwrap().file_name())
                .collect();
            names.sort();
            waiting.extend(names.iter().map(|name| relative.join(name)));
            String::new()
        } else if stat.is_file() {
            format!("{} {}", stat.len(), blake3::hash(&fs::read(&path).unwrap()))
        } else {
            format!("{:?} {}", fs::read_link(&path).ok(), stat.rdev())
        };
        let inode = (
            stat.mode(),
            stat.uid(),
            stat.gid(),
            stat.mtime(),
            stat.mtime_nsec(),
        );
        facts.insert(
            relative,
            format!("{inode:?} {first_name:?} {content} {:?}", attributes(&path)),
        );
    }
    facts
}

fn attributes(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut names = [0; 4096];
    let mut value = [0; 4096];
    let length = sys::llistxattr(path, &mut names[..]).unwrap();
    let names = std::str::from_utf8(&names[..length])
        .unwrap()
        .split_terminator('\0');
    let mut read = |name| {
        sys::lgetxattr(path, name, &mut value[..])
            .map(|length| value[..length].to_vec())
            .unwrap()
    };
    names.map(|name| (name.to_owned(), read(name))).collect()
}

pub fn extents(path: &Path) -> Vec<(u64, u64)> {
    let file = File::open(path).unwrap();
    let mut found = Vec::new();
    let mut from = 0;
    while let Ok(start) = sys::seek(&file, SeekFrom::Data(from)) {
        from = sys::seek(&file, SeekFrom::Hole(start)).unwrap();
        found.push((start, from));
    }
    found
}
