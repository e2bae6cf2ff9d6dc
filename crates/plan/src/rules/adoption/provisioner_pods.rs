//! Recognizes the provisioners that Holdfast stands in for, by their pods.

use crate::config::adopt::{self, IN_TREE, LOCAL_PATH, MINIKUBE};
use serde_json::Value;

/// The name under which a container provisions, if it is one of them.
pub fn provisioner_in(container: &Value) -> Option<String> {
    let list = |field: &str| container[field].as_array().into_iter().flatten();
    let words = list("command")
        .chain(list("args"))
        .filter_map(Value::as_str);
    let words: Vec<&str> = words.flat_map(str::split_whitespace).collect();
    let image = container["image"].as_str().unwrap_or_default();
    let program = image.rsplit('/').next()?.split([':', '@']).next()?;
    let runs = |name: &str| {
        program.contains(name) || words.first().is_some_and(|word| word.ends_with(name))
    };
    // The last use of a flag wins. One with no `=` gives nothing.
    let flag = |name: &str| {
        let value =
            |(at, word): (usize, &&'_ str)| match word.strip_prefix("--")?.strip_prefix(name)? {
                "" => Some((at, None)),
                rest => Some((at, Some(rest.strip_prefix('=')?.to_string()))),
            };
        words.iter().enumerate().rev().find_map(value)
    };
    if runs("local-path-provisioner") {
        let named = flag("provisioner-name")
            .and_then(|(at, value)| value.or(words.get(at + 1).map(|next| next.to_string())));
        let variable = list("env").find(|variable| variable["name"] == "PROVISIONER_NAME");
        return named.or(Some(
            variable
                .and_then(|variable| variable["value"].as_str())
                .unwrap_or(LOCAL_PATH)
                .into(),
        ));
    }
    if program == "storage-provisioner"
        && (image.contains("minikube") || words == ["/storage-provisioner"])
    {
        return Some(MINIKUBE.into());
    }
    let (_, value) = flag("enable-hostpath-provisioner")?;
    value
        .is_none_or(|value| adopt::is_true(&value))
        .then(|| IN_TREE.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn each_provisioner_is_known_by_the_name_that_it_serves() {
        let local = "rancher/mirrored-local-path-provisioner:v1";
        let manager = "kube-controller-manager";
        for (container, name) in [
            (json!({"image": local}), Some(LOCAL_PATH)),
            (
                json!({"command": ["/bin/local-path-provisioner", "start", "--provisioner-name", "a/b"]}),
                Some("a/b"),
            ),
            (
                json!({"image": local, "args": ["--provisioner-name=a/c"]}),
                Some("a/c"),
            ),
            (
                json!({"image": local, "env": [{"name": "PROVISIONER_NAME", "value": "a/d"}]}),
                Some("a/d"),
            ),
            (
                json!({"image": "k8s-minikube/storage-provisioner@sha256:1"}),
                Some(MINIKUBE),
            ),
            (
                json!({"command": [manager, "--enable-hostpath-provisioner=true"]}),
                Some(IN_TREE),
            ),
            (
                json!({"command": [manager], "args": ["--enable-hostpath-provisioner", "--v=2"]}),
                Some(IN_TREE),
            ),
            (
                json!({"command": [manager, "--enable-hostpath-provisioner", "--enable-hostpath-provisioner=false"]}),
                None,
            ),
            (
                json!({"image": "local-path-provisioner/busybox", "command": [manager]}),
                None,
            ),
            (json!({"image": "other/storage-provisioner"}), None),
        ] {
            assert_eq!(provisioner_in(&container).as_deref(), name, "{container}");
        }
    }
}
