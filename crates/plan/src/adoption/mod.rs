//! Stands in for local-path-provisioner and the hostpath provisioners: serves their classes, and adopts their PVs.

pub mod agent;
pub mod bases;
pub mod class;
pub mod config;
pub mod disposal;
pub mod existing;
mod hand_back;
pub mod new_claims;
mod paths;
pub mod rivals;
mod scripts;
mod template;

use crate::api::adoption::AdoptionSpec;
use crate::object::Key;
use crate::world::World;
use config::Config;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Deserializer};

pub const LOCAL_PATH: &str = "rancher.io/local-path";
pub const IN_TREE: &str = "kubernetes.io/host-path";
pub const MINIKUBE: &str = "k8s.io/minikube-hostpath";

/// Where a hostpath provisioner has put its volumes.
fn host_path_base(provisioner: &str) -> Option<&'static str> {
    match provisioner {
        IN_TREE => Some("/tmp/hostpath_pv"),
        MINIKUBE => Some("/tmp/hostpath-provisioner"),
        _ => None,
    }
}

pub fn is_host_path(provisioner: &str) -> bool {
    host_path_base(provisioner).is_some()
}

/// Whether Go reads the word as true.
fn is_true(word: &str) -> bool {
    matches!(word, "1" | "t" | "T" | "true" | "True" | "TRUE")
}

/// What `doctor` needs to know of the settings. `before` is what the node's inventory says now.
pub fn spec_for(
    world: &World,
    before: Option<&AdoptionSpec>,
    now: Timestamp,
) -> Option<AdoptionSpec> {
    world.settings.adopt.provisioners().next()?;
    let now = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
    let since = |name: &str| {
        before
            .and_then(|before| before.provisioners.get(name))
            .unwrap_or(&now)
            .clone()
    };
    let provisioners = world
        .settings
        .adopt
        .provisioners()
        .map(|name| (name.into(), since(name)))
        .collect();
    let config = Config::current(world);
    let problem = config
        .as_ref()
        .and_then(config::first_fault)
        .map(|fault| fault.describe(world));
    Some(AdoptionSpec {
        provisioners,
        problem,
    })
}

/// The chart's `adopt`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct AdoptSettings {
    local_path: LocalPathSettings,
    host_path: HostPathSettings,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct LocalPathSettings {
    enabled: bool,
    #[serde(deserialize_with = "namespaced")]
    config_map: Key,
    #[serde(deserialize_with = "local_path_names")]
    provisioners: Vec<String>,
    /// Only the chart reads it.
    #[serde(rename = "create")]
    _create: serde::de::IgnoredAny,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HostPathSettings {
    enabled: bool,
}

impl Default for LocalPathSettings {
    fn default() -> Self {
        Self {
            enabled: false,
            config_map: Key::new("local-path-storage", "local-path-config"),
            provisioners: vec![LOCAL_PATH.into()],
            _create: serde::de::IgnoredAny,
        }
    }
}

fn namespaced<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Key, D::Error> {
    let text = String::deserialize(deserializer)?;
    match text.split('/').collect::<Vec<_>>()[..] {
        [namespace, name] if !namespace.is_empty() && !name.is_empty() => {
            Ok(Key::new(namespace, name))
        }
        _ => Err(serde::de::Error::custom(format!(
            "adopt.localPath.configMap {text:?} must be namespace/name"
        ))),
    }
}

fn local_path_names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let names = Vec::<String>::deserialize(deserializer)?;
    let is_other = |name: &&String| {
        name.starts_with("kubernetes.io/")
            || name.starts_with(crate::names::STATIC_PROVISIONER)
            || [crate::names::DRIVER, MINIKUBE, ""].contains(&name.as_str())
    };
    match names.iter().find(is_other) {
        Some(name) => Err(serde::de::Error::custom(format!(
            "adopt.localPath.provisioners lists {name:?}, which is not a name of local-path-provisioner"
        ))),
        None => Ok(names),
    }
}

impl AdoptSettings {
    /// local-path's ConfigMap, while it is followed.
    pub fn config_map(&self) -> Option<&Key> {
        self.local_path
            .enabled
            .then_some(&self.local_path.config_map)
    }

    pub fn provisioners(&self) -> impl Iterator<Item = &str> {
        let local = self
            .local_path
            .provisioners
            .iter()
            .map(String::as_str)
            .filter(|_| self.local_path.enabled);
        local.chain(
            [IN_TREE, MINIKUBE]
                .into_iter()
                .filter(|_| self.host_path.enabled),
        )
    }

    pub fn covers(&self, provisioner: &str) -> bool {
        self.provisioners().any(|name| name == provisioner)
    }
}

#[cfg(test)]
mod tests {
    use crate::settings::Settings;

    #[test]
    fn bad_values_are_named() {
        for (values, fault) in [
            (
                r#"{"configMap": "local-path-config"}"#,
                "must be namespace/name",
            ),
            (
                r#"{"provisioners": ["holdfast.storage"]}"#,
                "not a name of local-path",
            ),
            (
                r#"{"provisioners": ["kubernetes.io/host-path"]}"#,
                "not a name of local-path",
            ),
            (r#"{"enable": true}"#, "unknown field `enable`"),
        ] {
            let error =
                Settings::parse(&format!(r#"{{"adopt": {{"localPath": {values}}}}}"#), "ns")
                    .unwrap_err();
            assert!(error.to_string().contains(fault), "{error}");
        }
    }
}
