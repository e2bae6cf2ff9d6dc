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
    if runs("local-path-provisioner") {
        let named =
            last_flag(&words, "provisioner-name").and_then(|flag| flag.value.or(flag.next_word));
        let variable = list("env").find(|variable| variable["name"] == "PROVISIONER_NAME");
        let from_environment = variable.and_then(|variable| variable["value"].as_str());
        return Some(named.or(from_environment).unwrap_or(LOCAL_PATH).into());
    }
    if program == "storage-provisioner"
        && (image.contains("minikube") || words == ["/storage-provisioner"])
    {
        return Some(MINIKUBE.into());
    }
    let flag = last_flag(&words, "enable-hostpath-provisioner")?;
    flag.value
        .is_none_or(adopt::is_true)
        .then(|| IN_TREE.into())
}

struct Flag<'a> {
    /// What follows its `=`.
    value: Option<&'a str>,
    next_word: Option<&'a str>,
}

/// The last use of a flag wins.
fn last_flag<'a>(words: &[&'a str], name: &str) -> Option<Flag<'a>> {
    words.iter().enumerate().rev().find_map(|(at, word)| {
        let value = match word.strip_prefix("--")?.strip_prefix(name)? {
            "" => None,
            rest => Some(rest.strip_prefix('=')?),
        };
        let next_word = words.get(at + 1).copied();
        Some(Flag { value, next_word })
    })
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
