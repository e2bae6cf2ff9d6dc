//! A node's own cgroup tree, under cgroup v1 or v2.

use super::mounts::mount_new;
use anyhow::{Context, Result};
use rustix::mount::{MountFlags, mount};
use std::ffi::CString;
use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = "/sys/fs/cgroup";

pub fn is_unified() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

/// Each v1 hierarchy's controllers, and this process's place in it.
fn hierarchies() -> Result<Vec<(String, String)>> {
    let text = fs::read_to_string("/proc/self/cgroup")?;
    let mut found = Vec::new();
    for line in text.lines() {
        let fields: Vec<_> = line.splitn(3, ':').collect();
        if let [_, controllers, path] = fields[..]
            && !controllers.is_empty()
        {
            found.push((controllers.into(), path.into()));
        }
    }
    Ok(found)
}

fn mount_point(controllers: &str) -> PathBuf {
    let folder = Path::new(ROOT).join(controllers.trim_start_matches("name="));
    if folder.exists() {
        folder
    } else {
        Path::new(ROOT).join(controllers.split(',').next().unwrap_or_default())
    }
}

/// Moves this process to new cgroups, which `record` lists for `remove`.
pub fn enter(name: &str, record: &Path) -> Result<()> {
    let folders = if is_unified() {
        // A v2 cgroup with processes in it cannot hand controllers down, so the caller's will not do as a parent.
        delegate_controllers()?;
        vec![Path::new(ROOT).join(name)]
    } else {
        // Beneath the caller's cgroup, its limits still hold.
        let beneath =
            |(names, path): (String, String)| mount_point(&names).join(&path[1..]).join(name);
        hierarchies()?.into_iter().map(beneath).collect()
    };
    fs::write(record, serde_json::to_vec(&folders)?)?;
    for folder in folders {
        fs::create_dir_all(&folder)?;
        for setting in ["cpuset.cpus", "cpuset.mems"] {
            if let Ok(value) = fs::read(folder.with_file_name(setting)) {
                fs::write(folder.join(setting), value)?;
            }
        }
        fs::write(folder.join("cgroup.procs"), "0")
            .with_context(|| format!("entering {}", folder.display()))?;
    }
    Ok(())
}

fn delegate_controllers() -> Result<()> {
    for controller in fs::read_to_string(format!("{ROOT}/cgroup.controllers"))?.split_whitespace() {
        fs::write(
            format!("{ROOT}/cgroup.subtree_control"),
            format!("+{controller}"),
        )
        .with_context(|| format!("enabling the {controller} controller under {ROOT}"))?;
    }
    Ok(())
}

/// Inside the node's cgroup namespace: mounts its tree where the kubelet looks.
pub fn mount_own(unified: bool) -> Result<()> {
    if unified {
        mount_new("cgroup2", ROOT)?;
        fs::create_dir_all(format!("{ROOT}/init"))?;
        fs::write(format!("{ROOT}/init/cgroup.procs"), "0")?;
        return delegate_controllers();
    }
    mount_new("tmpfs", ROOT)?;
    for (controllers, _) in hierarchies()? {
        let name = controllers.trim_start_matches("name=");
        let folder = Path::new(ROOT).join(name);
        fs::create_dir(&folder)?;
        let options = CString::new(controllers.replace("name=", "none,name="))?;
        mount(
            "cgroup",
            &folder,
            "cgroup",
            MountFlags::empty(),
            options.as_c_str(),
        )?;
        for part in name.split(',').filter(|part| *part != name) {
            std::os::unix::fs::symlink(name, Path::new(ROOT).join(part))?;
        }
    }
    Ok(())
}

/// A kubelet that finds dead containers' cgroups waits 6 s for each before it starts any pod.
pub fn remove(record: &Path) {
    visit(record, &|folder| drop(fs::remove_dir(folder)));
}

/// Under v1, not even SIGKILL ends a frozen process.
pub fn thaw(record: &Path) {
    visit(record, &|folder| {
        let state = folder.join("freezer.state");
        if state.exists() {
            fs::write(state, "THAWED").ok();
        }
    });
}

/// Each of the node's cgroups, after those beneath it.
fn visit(record: &Path, act: &dyn Fn(&Path)) {
    fn visit_tree(folder: &Path, act: &dyn Fn(&Path)) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                visit_tree(&entry.path(), act);
            }
        }
        act(folder);
    }
    let saved = fs::read(record).unwrap_or_default();
    let folders: Vec<PathBuf> = serde_json::from_slice(&saved).unwrap_or_default();
    folders.iter().for_each(|folder| visit_tree(folder, act));
}
