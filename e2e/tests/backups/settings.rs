//! Policies, passwords, and what is said of those that are wrong.

use crate::site::{POLICY, SPARE, Site, TICKING};
use crate::steps::*;
use e2e::*;
use std::collections::BTreeSet;
use xtask::bucket::{PASSWORD, secret};
use xtask::s3::SECRET_KEY;

const NEW_PASSWORD: &str = "lab-new-password";
const WRONG_PASSWORD: &str = "lab-mistyped-password";
const WRONG_KEY: &str = "lab-mistyped-key";

pub fn a_schedule_keeps_its_last_run_and_a_users_own_backup(c: &Site) {
    wait_until("two runs after the user's own backup", || {
        let events = c.events(TICKING).unwrap();
        let taken = events.iter().filter(|it| it["reason"] == "BackedUp");
        BTreeSet::from_iter(taken.map(|it| text(&it["message"]))).len() >= 3
    });
    c.patch(
        &format!("pvc/{TICKING}"),
        json!({"metadata": {"annotations": {POLICY: "none"}}}),
    );
    let policies = || -> Vec<String> {
        let policy = |backup: &Backup| text(&backup.0["policy"]).to_owned();
        backups_of(c, TICKING).iter().map(policy).collect()
    };
    wait_until("the older runs to go", || policies() == ["", "minutely"]);
    wait_pruned(c, &repository_of(c, TICKING));
    let last = backups_of(c, TICKING).pop().unwrap();
    last.check(&c.bucket);
    assert_eq!(last.file(&c.bucket), "tick");
    let snapshots = last.restic(&c.bucket, "snapshots --json").json();
    assert_eq!(items(&snapshots).len(), 2);
    let page = c.controller_metrics();
    assert!(metric(&page, "holdfast_backup_age_seconds", &[TICKING]).is_some());
}

pub fn a_new_password_opens_old_backups(c: &Site) {
    make(c, claim("locked"), "echo precious >/data/file");
    let backup = back_up_to(c, "locked", SPARE);
    let opens = |password| backup.restic_with(&c.bucket, password, "cat config").code == 0;
    let change = |old: &'static str, new: &'static str| {
        c.apply(secret(SPARE, new, json!({"RESTIC_PREVIOUS_PASSWORD": old})));
        wait_until("only the new password to open the repository", || {
            opens(new) && !opens(old)
        });
    };
    change(PASSWORD, NEW_PASSWORD);
    holdfast_in_time(c, "backup restore locked --claim unlocked --yes").ok();
    assert_eq!(
        run_on(c, "unlocked", "node-2", "cat /data/file"),
        "precious"
    );
    let check = backup.restic_with(&c.bucket, NEW_PASSWORD, "check --read-data");
    check.ok();
    assert_no_secret_shows(c);

    step("and back, as the other scenarios know only that one");
    change(NEW_PASSWORD, PASSWORD);
    discard(c, &["locked", "unlocked"]);
}

pub fn wrong_settings_are_named_and_no_secret_is(c: &Site) {
    let mut refused = c.bucket.target("refused").unwrap();
    refused["secret"] = "refused".into();
    let mut nowhere = c.bucket.target("nowhere").unwrap();
    nowhere["url"] = "s3://never-made".into();
    let never = json!({"name": "never", "schedule": "0 25 * * *"});
    let mut values = c.values();
    let backup = &mut values["backup"];
    backup["targets"] = [items(&backup["targets"]), &[refused, nowhere]]
        .concat()
        .into();
    backup["policies"] = [items(&backup["policies"]), &[never]].concat().into();
    let wrong_key = json!({"AWS_SECRET_ACCESS_KEY": WRONG_KEY});
    c.apply(secret("refused", PASSWORD, wrong_key));
    c.apply(secret(SPARE, WRONG_PASSWORD, Value::Null));
    c.install(values);

    for (target, cause) in [
        ("refused", "key"),
        (SPARE, "password"),
        ("nowhere", "bucket"),
        ("default", "0 25 * * *"),
    ] {
        c.wait_event(target, &[cause]);
        wait_until(&format!("doctor to say {cause:?} of {target}"), || {
            let report = c.holdfast("doctor -A -o json").json();
            let mut findings = items(&report["items"]).iter().map(Value::to_string);
            findings.any(|finding| finding.contains(target) && finding.contains(cause))
        });
    }
    assert_no_secret_shows(c);

    step("a corrected Secret is read with no restart");
    c.apply(secret(SPARE, PASSWORD, Value::Null));
    wait_target_ready(c, SPARE);
    c.install(c.values());
}

/// In any object but a Secret, in any pod's log, or in what the plugin prints.
fn assert_no_secret_shows(c: &Cluster) {
    let kinds = "volumebackups,storedbackups,backuptargets,nodevolumes,nodeinventories,events,pods,configmaps,deployments,daemonsets,leases,pv,pvc";
    let objects = c.kubectl(&format!("get {kinds} -A -o json")).ok();
    assert!(objects.contains("BackupTarget"));
    let mut places = vec![objects];
    for node in ["node-1", "node-2"] {
        places.push(c.on(node, "cat /var/log/pods/holdfast_*/*/*.log"));
    }
    for words in ["doctor -A -o json", "backup list -A -o json"] {
        places.push(c.holdfast(words).to_string());
    }
    let passwords = [PASSWORD, NEW_PASSWORD, WRONG_PASSWORD];
    let keys = [SECRET_KEY, WRONG_KEY, "X-Amz-Signature"];
    for line in places.iter().flat_map(|place| place.lines()) {
        let shows = |secret: &&str| line.contains(secret);
        assert!(!passwords.iter().chain(&keys).any(shows), "{line}");
    }
}
