//! What an adopted provisioner's class asks for.

use super::config::{ANY_CLASS, Config};
use super::template::Template;
use crate::api::PoolSpec;
use crate::base::object::Key;
use crate::base::refusal::Refusal;
use crate::base::{names, paths};
use crate::config::adopt::{self, is_host_path};
use crate::model::{Class, Meta, View};
use crate::refusal;

const NODE_PATH: &str = "nodePath";
const PATTERN: &str = "pathPattern";
const UNSAFE: &str = "allowUnsafePathPattern";
const AFFINITY_KEY: &str = "nodeAffinityKey";
const DEFAULT_TYPE: &str = "defaultVolumeType";
const TYPE: &str = "volumeType";

/// What the class has that did nothing under its own provisioner either. A class cannot be edited, so it is no error.
pub fn ignored(class: &Class) -> Vec<String> {
    let known: &[&str] = if is_host_path(&class.provisioner) {
        &[]
    } else {
        &[NODE_PATH, PATTERN, UNSAFE, AFFINITY_KEY]
    };
    let mut notices = Vec::new();
    for key in class.parameters.keys() {
        if !known.contains(&key.as_str()) {
            let hint = names::hint(key, known);
            notices.push(format!("parameter {key} has no effect{hint}"));
        }
    }
    if !class.mount_options.is_empty() {
        notices.push("mountOptions have no effect".into());
    }
    notices
}

/// The PV sources that local-path offers. With neither asked for, a volume is a CSI one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VolumeType {
    HostPath,
    Local,
}

impl VolumeType {
    fn read(meta: &Meta, key: &str) -> Result<Option<Self>, Refusal> {
        let read = |text: &str| match text.to_lowercase().as_str() {
            "hostpath" => Ok(Self::HostPath),
            "local" => Ok(Self::Local),
            _ => Err(refusal!(
                "annotation {key} is {text:?}; write hostPath or local, or remove it"
            )),
        };
        meta.annotations.get(key).map(read).transpose()
    }
}

#[derive(Clone, Debug)]
pub struct LocalPathClass {
    pub name: String,
    pub node_path: Option<String>,
    pub affinity_key: Option<String>,
    /// Its pattern may name any folder beneath the base, even one that holds data.
    pub reuses_folders: bool,
    pattern: Option<Template>,
    default_type: Option<VolumeType>,
}

impl LocalPathClass {
    pub fn read(class: &Class) -> Result<Self, Refusal> {
        let parameter = |key: &str| {
            class
                .parameters
                .get(key)
                .map(String::as_str)
                .filter(|value| !value.is_empty())
        };
        let pattern = parameter(PATTERN)
            .map(Template::parse)
            .transpose()
            .map_err(|why| refusal!("{PATTERN} {why}"))?;
        let allowed = parameter(UNSAFE)
            .or(class.annotation(UNSAFE))
            .is_some_and(adopt::is_true);
        Ok(Self {
            name: class.name().into(),
            node_path: parameter(NODE_PATH).map(paths::clean),
            affinity_key: parameter(AFFINITY_KEY).map(String::from),
            reuses_folders: allowed && pattern.is_some(),
            pattern,
            default_type: VolumeType::read(&class.meta, DEFAULT_TYPE)?,
        })
    }

    /// Fails unless the configuration has a base for the class on some node.
    pub fn check_against(&self, config: &Config) -> Result<(), Refusal> {
        let paths = config
            .for_class(&self.name)
            .ok_or("storageClassConfigs does not list the class; add it there")?;
        let paths = paths.as_ref().map_err(ToString::to_string)?;
        let mut bases = paths.0.values().flatten();
        match &self.node_path {
            Some(path) if !bases.any(|base| base == path) => Err(refusal!(
                "{NODE_PATH} {path} is among no node's paths; add it to the nodePathMap"
            )),
            _ => Ok(()),
        }
    }

    /// Tries the pattern on a made-up claim, for the faults that no claim could avoid.
    pub fn rehearse(&self) -> Result<(), Refusal> {
        let claim = Meta {
            key: Key::new("NAMESPACE", "CLAIM"),
            uid: "UID".into(),
            ..Meta::default()
        };
        match &self.pattern {
            Some(pattern) if !pattern.reads_labels_or_annotations => {
                self.folder("PV", &claim).map(drop)
            }
            _ => Ok(()),
        }
    }

    pub fn volume_type(&self, claim: &Meta) -> Result<Option<VolumeType>, Refusal> {
        Ok(VolumeType::read(claim, TYPE)?.or(self.default_type))
    }

    /// The claim's folder, relative to the base.
    pub fn folder(&self, pv_name: &str, claim: &Meta) -> Result<String, Refusal> {
        let Key { namespace, name } = &claim.key;
        let Some(pattern) = &self.pattern else {
            // The PV's name comes first, so the name stays unique when it is cut.
            return Ok(format!("{pv_name}_{namespace}_{name}")
                .chars()
                .take(paths::LONGEST_NAME)
                .collect());
        };
        let text = pattern
            .expand(pv_name, claim)
            .map_err(|why| format!("{PATTERN} {why}"))?;
        let refusal = |why: &str| {
            refusal!(
                "{PATTERN} gives {:?}, which {why}",
                text.chars().take(200).collect::<String>()
            )
        };
        let folder = paths::folder(&text).map_err(|why| {
            refusal(&format!(
                "{why}; correct the pattern, or what it reads from the claim"
            ))
        })?;
        if !self.reuses_folders
            && (text.starts_with('/') || !paths::contains(&claim.key.to_string(), &folder))
        {
            let remedy = format!("correct the pattern, or annotate the class with {UNSAFE}=true");
            return Err(refusal(&format!(
                "does not start with {namespace}/{name}/; {remedy}"
            )));
        }
        Ok(folder)
    }
    pub fn may_use(&self, pool: &PoolSpec) -> bool {
        let mut classes = pool.adopted.iter().flat_map(|base| &base.classes);
        classes.any(|class| *class == self.name || class == ANY_CLASS)
            && self
                .node_path
                .as_ref()
                .is_none_or(|path| *path == pool.path)
    }

    pub fn why_no_base(&self) -> String {
        let path = self
            .node_path
            .as_ref()
            .map_or("no path".into(), |path| format!("no path {path}"));
        format!(
            "local-path's config.json gives the node {path} for class {}",
            self.name
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::{Value, json};

    const FROM_CLAIM: &str = "{{ index .PVC.Annotations \"dir\" }}";

    fn folder(parameters: Value, name: &str, dir: &str) -> Result<String, Refusal> {
        let class =
            Class::parse(&json!({"metadata": {"name": "c"}, "parameters": parameters}).to_string())
                .unwrap();
        let claim =
            json!({"metadata": {"namespace": "db", "name": name, "annotations": {"dir": dir}}});
        LocalPathClass::read(&class)?.folder("pvc-1", &Meta::of_json(&claim.to_string()).unwrap())
    }

    #[test]
    fn folders_have_local_paths_names() {
        assert_eq!(folder(json!({}), "data", "").unwrap(), "pvc-1_db_data");
        assert_eq!(folder(json!({}), &"a".repeat(253), "").unwrap().len(), 255);
        for dir in ["db/data", "db/data/", "db//data/."] {
            assert_eq!(
                folder(json!({PATTERN: FROM_CLAIM}), "data", dir).unwrap(),
                "db/data"
            );
        }
    }

    #[test]
    fn only_an_unsafe_class_leaves_its_claims_folder_and_none_leaves_the_base() {
        let safe = json!({PATTERN: FROM_CLAIM, UNSAFE: "yes"});
        let lax = json!({PATTERN: FROM_CLAIM, UNSAFE: "True"});
        for dir in ["db/data2", "db", "/db/data"] {
            assert!(
                folder(safe.clone(), "data", dir)
                    .unwrap_err()
                    .as_str()
                    .contains("does not start with db/data/"),
                "{dir}"
            );
            assert_eq!(
                folder(lax.clone(), "data", dir).unwrap(),
                dir.trim_start_matches('/')
            );
        }
        for dir in [
            "",
            "/",
            "../etc",
            "db/data/../../..",
            ".holdfast/volumes",
            "db/data/\n",
        ] {
            assert!(
                folder(safe.clone(), "data", dir).is_err()
                    && folder(lax.clone(), "data", dir).is_err(),
                "{dir}"
            );
        }
    }

    proptest! {
        #[test]
        fn a_claim_cannot_steer_a_safe_class_out_of_its_folder(dir in "(/|\\.\\.|\\.|db|data|x){0,8}") {
            if let Ok(folder) = folder(json!({PATTERN: FROM_CLAIM}), "data", &dir) {
                prop_assert!(paths::contains("/db/data", &paths::clean(&folder)));
            }
        }
    }
}
