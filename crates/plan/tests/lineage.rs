//! When a disk overrules a spec, and when an order to erase may be carried out.

use holdfast_plan::agent::erasure::{CHALLENGE_LIFETIME, Challenges, standing_order};
use holdfast_plan::agent::lineage::{Flags, is_ahead, read};
use holdfast_plan::api::lineage::Lineage;
use holdfast_plan::api::*;
use std::time::Duration;

fn lineage(epochs: &[&str]) -> Lineage {
    Lineage {
        epochs: epochs.iter().map(|epoch| epoch.to_string()).collect(),
        ..Lineage::default()
    }
}

fn ordered(epochs: &[&str]) -> NodeVolume {
    let lineage = Some(lineage(epochs).into());
    NodeVolume::new(
        "v",
        NodeVolumeSpec {
            lineage,
            ..NodeVolumeSpec::default()
        },
    )
}

#[test]
fn a_spec_is_obeyed_only_if_it_descends_from_the_disks_epoch() {
    let record = CopyRecord {
        lineage: lineage(&["a", "b"]),
        ..CopyRecord::default()
    };
    assert!(!is_ahead(&record, &ordered(&["a", "b"])));
    assert!(!is_ahead(&record, &ordered(&["a", "b", "c"])));
    assert!(is_ahead(&record, &ordered(&[])));
    assert!(is_ahead(&record, &ordered(&["a"])));
    assert!(
        is_ahead(&record, &ordered(&["a", "other", "longer"])),
        "a count proves nothing"
    );
}

#[test]
fn what_the_first_release_trashed_is_revived_only_by_a_new_epoch() {
    let flags = Flags {
        handed_out: true,
        trashed: true,
        fenced: false,
    };
    let record = read("v", None, &NodeVolumeSpec::default(), flags);
    assert!(is_ahead(&record, &ordered(&[])));
    assert!(!is_ahead(&record, &ordered(&["restored"])));
}

#[test]
fn a_confirmation_counts_only_for_a_challenge_that_this_agent_has_just_made() {
    let mut volume = ordered(&[]);
    volume.spec.erase = Some(EraseOrder {
        volume: "v".into(),
        only_if_unused: false,
        reason: Some(EraseReason::ClaimDeleted),
        confirmation: Some("first".into()),
    });
    volume.status.get_or_insert_default().erase_challenge = Some("first".into());
    let stands = |challenges: &mut Challenges, now: Duration, word: &str| {
        standing_order(&challenges.attach(volume.clone(), now, || word.into())).is_some()
    };

    let mut challenges = Challenges::default();
    assert!(stands(&mut challenges, Duration::ZERO, "first"));
    assert!(stands(&mut challenges, CHALLENGE_LIFETIME / 2, "second"));
    assert!(!stands(&mut challenges, CHALLENGE_LIFETIME, "second"));
    assert!(!stands(
        &mut Challenges::default(),
        Duration::ZERO,
        "after a restart"
    ));
}
