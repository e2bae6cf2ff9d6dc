//! A StorageClass's parameters, which CSI's CreateVolume takes too.

use crate::api::{FsType, RootFolder, VolumeKind};
use crate::base::names::nearest;
use std::collections::BTreeMap;

const FS_TYPE: &str = "csi.storage.k8s.io/fstype";
const KNOWN: [&str; 8] = [
    "pool",
    "kind",
    "enforceSize",
    FS_TYPE,
    "uid",
    "gid",
    "mode",
    "allowLiveCopy",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameters {
    pub pool: String,
    pub kind: Option<VolumeKind>,
    pub enforce_size: bool,
    pub fs_type: FsType,
    pub root: RootFolder,
    /// A directory in use may be cloned or snapshotted, though the copy is not crash-consistent.
    pub allow_live_copy: bool,
}

/// The cause and the remedy, in one sentence.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadParameter(pub String);

impl Default for Parameters {
    fn default() -> Self {
        Self {
            pool: "default".into(),
            kind: None,
            enforce_size: false,
            fs_type: FsType::default(),
            root: RootFolder::default(),
            allow_live_copy: false,
        }
    }
}

impl Parameters {
    pub fn parse(given: &BTreeMap<String, String>) -> Result<Self, BadParameter> {
        let mut parsed = Self::default();
        for (key, value) in given {
            let bad =
                |remedy: &str| BadParameter(format!("parameter {key} is {value:?}; {remedy}"));
            let flag = || {
                value
                    .to_lowercase()
                    .parse()
                    .map_err(|_| bad("write \"true\" or \"false\""))
            };
            let id = || {
                value
                    .parse()
                    .ok()
                    .filter(|id| *id != u32::MAX)
                    .ok_or_else(|| bad("write a number, such as \"1000\""))
            };
            match (key.as_str(), value.as_str()) {
                ("pool", "") => return Err(bad("name one of the chart's pools")),
                ("pool", _) => parsed.pool = value.clone(),
                ("kind", "directory") => parsed.kind = Some(VolumeKind::Directory),
                ("kind", "image") => parsed.kind = Some(VolumeKind::Image),
                ("kind", _) => return Err(bad("write directory or image")),
                ("enforceSize", _) => parsed.enforce_size = flag()?,
                ("allowLiveCopy", _) => parsed.allow_live_copy = flag()?,
                (FS_TYPE, "ext4") => parsed.fs_type = FsType::Ext4,
                (FS_TYPE, "xfs") => parsed.fs_type = FsType::Xfs,
                (FS_TYPE, _) => return Err(bad("write ext4 or xfs")),
                ("uid", _) => parsed.root.uid = id()?,
                ("gid", _) => parsed.root.gid = id()?,
                ("mode", _) => {
                    let mode = u32::from_str_radix(value, 8)
                        .ok()
                        .filter(|mode| *mode <= 0o7777);
                    parsed.root.mode =
                        mode.ok_or_else(|| bad("write octal permissions, such as \"0750\""))?;
                }
                _ => return Err(unknown(key)),
            }
        }
        let never_an_image = parsed.kind == Some(VolumeKind::Directory)
            || parsed.kind.is_none() && !parsed.enforce_size;
        if never_an_image && given.contains_key(FS_TYPE) {
            return Err(BadParameter(format!(
                "parameter {FS_TYPE} applies only to images; add kind: image, or remove it"
            )));
        }
        Ok(parsed)
    }

    /// The kind of volume to make on a pool, or nothing if that pool does not qualify.
    pub fn kind_on(&self, pool_has_quotas: bool, block: bool) -> Option<VolumeKind> {
        let unenforceable = self.enforce_size && !pool_has_quotas;
        match self.kind {
            Some(VolumeKind::Directory) if block || unenforceable => None,
            Some(kind) => Some(kind),
            None if block || unenforceable => Some(VolumeKind::Image),
            None => Some(VolumeKind::Directory),
        }
    }

    /// The filesystem that is made inside a volume of this kind, if one is.
    pub fn fs_type_for(&self, kind: VolumeKind, block: bool) -> Option<FsType> {
        (kind.rules().is_sealed() && !block).then_some(self.fs_type)
    }

    /// The size that a request gets.
    pub fn size_for(&self, kind: VolumeKind, block: bool, request: u64) -> u64 {
        kind.rules()
            .size_for(self.fs_type_for(kind, block), request)
    }
}

fn unknown(key: &str) -> BadParameter {
    let meant = if key.eq_ignore_ascii_case("fstype") {
        Some(FS_TYPE)
    } else {
        nearest(key, &KNOWN)
    };
    BadParameter(match meant {
        Some(meant) => format!("parameter {key:?} is unknown; did you mean {meant}?"),
        None => format!(
            "parameter {key:?} is unknown; remove it, or use one of {}",
            KNOWN.join(", ")
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(pairs: &[(&str, &str)]) -> Result<Parameters, BadParameter> {
        Parameters::parse(
            &pairs
                .iter()
                .map(|(key, value)| (key.to_string(), value.to_string()))
                .collect(),
        )
    }

    #[test]
    fn reads_the_root_folder() {
        let root = parse(&[("uid", "999"), ("gid", "5"), ("mode", "2750")])
            .unwrap()
            .root;
        assert_eq!(
            root,
            RootFolder {
                uid: 999,
                gid: 5,
                mode: 0o2750
            }
        );
    }

    #[test]
    fn errors_give_the_remedy() {
        for (key, value, remedy) in [
            ("enforcesize", "true", "did you mean enforceSize?"),
            ("fsType", "xfs", "did you mean csi.storage.k8s.io/fstype?"),
            ("mode", "0999", "octal"),
            ("uid", "-1", "write a number"),
            ("kind", "lvm", "directory or image"),
            (FS_TYPE, "xfs", "add kind: image"),
        ] {
            assert!(
                parse(&[(key, value)]).unwrap_err().0.contains(remedy),
                "{key}"
            );
        }
    }

    #[test]
    fn enforcing_takes_a_quota_or_else_an_image() {
        let either = parse(&[("enforceSize", "true")]).unwrap();
        assert_eq!(either.kind_on(true, false), Some(VolumeKind::Directory));
        assert_eq!(either.kind_on(false, false), Some(VolumeKind::Image));
        let only_directories = parse(&[("enforceSize", "true"), ("kind", "directory")]).unwrap();
        assert_eq!(only_directories.kind_on(false, false), None);
    }
}
