//! The provisioners that Holdfast can stand in for, and the chart's `adopt`.

use crate::base::names;
use crate::base::object::Key;
use serde::{Deserialize, Deserializer};

pub const LOCAL_PATH: &str = "rancher.io/local-path";
pub const IN_TREE: &str = "kubernetes.io/host-path";
pub const MINIKUBE: &str = "k8s.io/minikube-hostpath";

/// Where a hostpath provisioner has put its volumes.
pub fn host_path_base(provisioner: &str) -> Option<&'static str> {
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
pub fn is_true(word: &str) -> bool {
    matches!(word, "1" | "t" | "T" | "true" | "True" | "TRUE")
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
            || name.starts_with(names::STATIC_PROVISIONER)
            || [names::DRIVER, MINIKUBE, ""].contains(&name.as_str())
    };
    match names.iter().find(is_other) {
        Some(name) => Err(serde::de::Error::custom(format!(
            "adopt.localPath.provisioners lists {name:?}, which \
             is not a name of local-path-provisioner"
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
        let local: &[String] = if self.local_path.enabled {
            &self.local_path.provisioners
        } else {
            &[]
        };
        let host_path: &[&str] = if self.host_path.enabled {
            &[IN_TREE, MINIKUBE]
        } else {
            &[]
        };
        local
            .iter()
            .map(String::as_str)
            .chain(host_path.iter().copied())
    }

    pub fn covers(&self, provisioner: &str) -> bool {
        self.provisioners().any(|name| name == provisioner)
    }
}

#[cfg(test)]
mod tests {
    use crate::config::settings::Settings;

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
