//! Paths on a node, compared by their text. The agent resolves them again beneath an open base, following no symlink.

use crate::api::VolumePhase;
use crate::world::{By, Node, Pv, View, Volume, World};

pub const LONGEST_NAME: usize = 255;
const LONGEST_FOLDER: usize = 2048;

fn parts(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|part| !["", "."].contains(part))
}

/// The absolute path without `.`, `..` or spare slashes.
pub fn clean(path: &str) -> String {
    let mut kept = Vec::new();
    for part in parts(path) {
        match part {
            ".." => drop(kept.pop()),
            _ => kept.push(part),
        }
    }
    format!("/{}", kept.join("/"))
}

/// `text` as a volume's folder beneath a base, or the reason why it cannot be one.
pub fn folder(text: &str) -> Result<String, &'static str> {
    let parts: Vec<&str> = parts(text).collect();
    match () {
        () if parts.is_empty() => Err("names no folder"),
        () if parts.contains(&"..") => Err("has a \"..\", which could leave the base"),
        () if parts.contains(&".holdfast") => Err("names Holdfast's own folder"),
        () if text.contains(char::is_control) => Err("has a control character"),
        () if text.len() > LONGEST_FOLDER || parts.iter().any(|part| part.len() > LONGEST_NAME) => {
            Err("is too long")
        }
        () => Ok(parts.join("/")),
    }
}

/// The folder that an absolute `path` names beneath `base`.
pub fn beneath(base: &str, path: &str) -> Option<String> {
    let whole = format!("/{}", folder(path).ok().filter(|_| path.starts_with('/'))?);
    Some(whole.strip_prefix(base)?.strip_prefix('/')?.into())
}

/// Whether `inner` is `outer` or lies in it. Both are clean.
pub fn contains(outer: &str, inner: &str) -> bool {
    std::path::Path::new(inner).starts_with(outer)
}

pub fn reaches_node(pv: &Pv, node: &Node) -> bool {
    pv.affinity()
        .is_none_or(|affinity| crate::selector::node_matches(&affinity, node.name(), &node.labels))
}

/// Something that reaches all or part of a folder.
pub struct Neighbour<'a> {
    /// Such as `PV data`.
    pub what: String,
    pub path: String,
    pub pv: Option<&'a Pv>,
    pub volume: Option<&'a Volume>,
}

/// The pools within `path`, and the volumes and PVs that overlap it on the node.
pub fn neighbours<'a>(world: &'a World, node: &str, path: &str) -> Vec<Neighbour<'a>> {
    let inventory = world.inventories.named(node);
    let live = world.nodes.named(node);
    let pools = inventory
        .iter()
        .flat_map(|inventory| &inventory.spec.pools)
        .filter(|pool| contains(path, &pool.path));
    let pools = pools.map(|pool| Neighbour {
        what: format!("pool {}", pool.name),
        path: pool.path.clone(),
        pv: None,
        volume: None,
    });
    let volumes = world
        .volumes
        .find(By::Mark, &super::bases::folders_on(node))
        .filter(|volume| !volume.is_erased());
    let volumes = volumes
        .filter(|volume| volume.phase() != VolumePhase::Refused)
        .filter_map(|volume| {
            let path = volume.spec.folder.as_ref()?.path_on_node();
            Some(Neighbour {
                what: format!("volume {}", volume.name()),
                path,
                pv: None,
                volume: Some(volume),
            })
        });
    let host = inventory.map(|inventory| inventory.spec.hostname.as_str());
    let pinned = host
        .into_iter()
        .chain([node])
        .flat_map(|host| world.pvs.find(By::Host, host));
    let roaming = world
        .pvs
        .find(By::Host, "")
        .filter(|pv| live.is_none_or(|node| reaches_node(pv, node)));
    let pvs = pinned.chain(roaming).filter_map(|pv| {
        Some(Neighbour {
            what: format!("PV {}", pv.name()),
            path: clean(pv.path()?),
            pv: Some(pv),
            volume: None,
        })
    });
    let overlapping = pools.chain(pvs).chain(volumes);
    let overlapping =
        overlapping.filter(|other| contains(path, &other.path) || contains(&other.path, path));
    let with_volume = |other: Neighbour<'a>| Neighbour {
        volume: other.volume.or_else(|| world.volume_of(other.pv?)),
        ..other
    };
    overlapping.map(with_volume).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn only_a_plain_path_inside_the_base_is_beneath_it() {
        assert_eq!(beneath("/opt/a", "/opt//a/./b/c/").as_deref(), Some("b/c"));
        for path in [
            "/opt/a",
            "/opt/a/",
            "/opt/ab/c",
            "/opt/a/../a/b",
            "/opt/a/.holdfast/volumes/x",
            "opt/a/b",
            "/",
        ] {
            assert_eq!(beneath("/opt/a", path), None, "{path}");
        }
        assert!(contains("/", "/a") && contains("/a", "/a") && !contains("/a", "/ab"));
    }

    proptest! {
        #[test]
        fn an_accepted_folder_stays_inside(text in "(/|\\.|\\.\\.|a|\\.holdfast|\\x00| ){0,8}") {
            if let Ok(folder) = folder(&text) {
                let path = format!("/base/{folder}");
                prop_assert_eq!(&clean(&path), &path);
                prop_assert!(!contains("/base/.holdfast", &path) && !folder.contains('\0'));
            }
        }
    }
}
