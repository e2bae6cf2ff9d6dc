//! Paths on a node, compared by their text. The agent resolves them again beneath an open base,
//! following no symlink.

use std::path::Path;

/// Whether one path is the other, or lies beneath it.
pub fn overlap(one: impl AsRef<Path>, other: impl AsRef<Path>) -> bool {
    let one = one.as_ref();
    let other = other.as_ref();
    one.starts_with(other) || other.starts_with(one)
}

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
    if parts.is_empty() {
        return Err("names no folder");
    }
    if parts.contains(&"..") {
        return Err("has a \"..\", which could leave the base");
    }
    if parts.contains(&".holdfast") {
        return Err("names Holdfast's own folder");
    }
    if text.contains(char::is_control) {
        return Err("has a control character");
    }
    if text.len() > LONGEST_FOLDER || parts.iter().any(|part| part.len() > LONGEST_NAME) {
        return Err("is too long");
    }
    Ok(parts.join("/"))
}

/// The folder that an absolute `path` names beneath `base`.
pub fn beneath(base: &str, path: &str) -> Option<String> {
    if !path.starts_with('/') {
        return None;
    }
    let whole = format!("/{}", folder(path).ok()?);
    Some(whole.strip_prefix(base)?.strip_prefix('/')?.into())
}

/// Whether `inner` is `outer` or lies in it. Both are clean.
pub fn contains(outer: &str, inner: &str) -> bool {
    std::path::Path::new(inner).starts_with(outer)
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
