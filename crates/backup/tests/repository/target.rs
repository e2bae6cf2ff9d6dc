//! A target's identity, its password, and the creation of repositories.

use crate::faulty::changes;
use crate::fixture::*;
use holdfast_backup::{Error, Id, Result, Target};
use serde_json::{Value, json};
use std::fs;

fn reopen(lab: &Lab, current: &str, previous: Option<&str>) -> Result<Target> {
    Target::open(
        lab.store.clone(),
        passwords(current, previous),
        Some(lab.target.id()),
    )
}

fn key_file(lab: &Lab, name: &str) -> Value {
    let path = lab.path(&lab.largest(&format!("{name}/keys")));
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

#[test]
fn a_new_cluster_adopts_the_target_with_the_password_alone() {
    let lab = Lab::new();
    let backup = Backup::take(&lab.create("b"), 0..2);
    lab.create("a");
    fs::create_dir(lab.path("lost+found")).unwrap();
    let adopt = |password| Target::open(lab.store.clone(), passwords(password, None), None);
    assert_says(adopt("wrong"), "RESTIC_PASSWORD");
    assert_says(adopt(""), "empty");
    let target = adopt(PASSWORD).unwrap();
    assert_eq!(target.id(), lab.target.id());
    assert_eq!(target.repositories().unwrap(), ["a", "b"]);
    backup.restore(&target.repository("b").unwrap()).unwrap();
    assert!(matches!(target.repository("c"), Err(Error::Absent(_))));
    assert_says(target.create_repository("../c"), "cannot name");

    fs::remove_file(lab.path("holdfast-target")).unwrap();
    assert!(matches!(adopt("wrong"), Err(Error::WrongPassword(_))));
    adopt(PASSWORD).unwrap().repository("b").unwrap();
}

#[test]
fn repositories_share_a_salt_and_no_key() {
    let lab = Lab::new();
    let keys = ["a", "b"].map(|name| json!(lab.create(name).master_key()));
    assert_ne!(keys[0], keys[1]);
    assert_eq!(key_file(&lab, "a")["salt"], key_file(&lab, "b")["salt"]);
    let by_restic: Value = serde_json::from_str(&lab.restic("a", &["cat", "masterkey"])).unwrap();
    assert_eq!(by_restic, keys[0]);
}

#[test]
fn an_emptied_or_replaced_target_is_not_a_fresh_start() {
    let lab = Lab::new();
    lab.create("r");
    fs::remove_dir_all(lab.path("r")).unwrap();
    fs::remove_file(lab.path("holdfast-target")).unwrap();
    assert_says(reopen(&lab, PASSWORD, None), "empty or not mounted");
    assert_says(lab.target.repositories(), "empty or not mounted");
    assert_says(lab.target.repository("r"), "empty or not mounted");
    assert_says(lab.target.create_repository("r"), "empty or not mounted");
    assert_eq!(lab.list(""), []);
    Target::open(lab.store.clone(), passwords(PASSWORD, None), None).unwrap();
    assert_says(reopen(&lab, PASSWORD, None), "another one");
    assert_says(lab.target.create_repository("r"), "another one");
}

#[test]
fn creation_may_be_killed_at_every_call() {
    let lab = Lab::new();
    for calls in 0.. {
        let name = format!("r{calls}");
        lab.store.die_after(calls);
        let outcome = lab.target.create_repository(&name);
        let done = changes(&lab.store.heal());
        Backup::take(&lab.create(&name), 0..1);
        assert_eq!(lab.list(&format!("{name}/keys")).len(), 1);
        if done > 0 {
            lab.check_tidy(&name);
        }
        if outcome.is_ok() {
            break;
        }
    }
}

#[test]
fn a_repository_with_data_never_gets_a_new_key() {
    let lab = Lab::new();
    Backup::take(&lab.create("r"), 0..1);
    lab.copy("r", "keyless");
    fs::remove_file(lab.path("r/config")).unwrap();
    fs::remove_dir_all(lab.path("keyless/keys")).unwrap();
    lab.store.heal();
    assert_says(lab.target.create_repository("r"), "r/config");
    assert_says(lab.target.create_repository("keyless"), "keyless/keys");
    assert_eq!(changes(&lab.store.heal()), 0);
}

#[test]
fn a_change_of_password_may_be_killed_at_every_call() {
    let lab = Lab::new();
    let old = reopen(&lab, "old", Some(PASSWORD)).unwrap();
    let backup = Backup::take(&old.create_repository("r").unwrap(), 0..2);
    let changing = reopen(&lab, PASSWORD, Some("old")).unwrap();
    assert!(matches!(
        reopen(&lab, "old", None),
        Err(Error::WrongPassword(_))
    ));
    let new = reopen(&lab, PASSWORD, None).unwrap();
    assert_says(new.repository("r"), "the repository r");
    for calls in 0.. {
        let name = format!("r{calls}");
        lab.copy_folder("r", &name);
        lab.store.die_after(calls);
        let outcome = changing.repository(&name);
        lab.store.heal();
        changing.repository(&name).unwrap();
        backup.restore(&new.repository(&name).unwrap()).unwrap();
        assert_eq!(lab.list(&format!("{name}/keys")).len(), 1);
        if outcome.is_ok() {
            lab.check_tidy(&name);
            break;
        }
    }
}

#[test]
fn a_key_file_cannot_ask_for_endless_memory_or_time() {
    let lab = Lab::new();
    lab.create("r");
    let good = key_file(&lab, "r");
    for (field, value) in [
        ("N", 1 << 30),
        ("N", 0),
        ("N", 1000),
        ("r", u32::MAX),
        ("r", 0),
        ("p", 1 << 20),
        ("p", 0),
    ] {
        let mut bad = good.clone();
        bad[field] = value.into();
        let bytes = bad.to_string();
        fs::remove_file(lab.path(&lab.largest("r/keys"))).unwrap();
        fs::write(
            lab.path(&format!("r/keys/{}", Id::of(bytes.as_bytes()))),
            bytes,
        )
        .unwrap();
        assert_says(lab.target.repository("r"), "scrypt");
    }
}
