//! The agent's decisions about one volume, over every mix of spec, last status and what is on the disk.

use holdfast_plan::agent::volume::{Action, Facts, Found, Outcome, Stage, decide, notice, report};
use holdfast_plan::api::*;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

fn volume(last: Option<VolumePhase>, change: impl FnOnce(&mut NodeVolumeSpec)) -> NodeVolume {
    let mut volume = NodeVolume::new(
        "v",
        NodeVolumeSpec {
            size_bytes: 100,
            claim: Some(ClaimRef::default()),
            ..Default::default()
        },
    );
    change(&mut volume.spec);
    volume.metadata.generation = Some(2);
    volume.status = last.map(|phase| NodeVolumeStatus {
        phase,
        observed_generation: 1,
        ..Default::default()
    });
    volume
}

fn order(volume: &str, only_if_unused: bool) -> Option<EraseOrder> {
    Some(EraseOrder {
        volume: volume.into(),
        only_if_unused,
        ..EraseOrder::default()
    })
}

fn made(handed_out: bool) -> Found {
    Found::Recorded(Facts {
        size_bytes: 100,
        handed_out,
        ..Facts::default()
    })
}

fn away(health: Health) -> Found {
    Found::Unreachable(health, "why".into())
}

fn cases() -> Vec<(NodeVolume, Found)> {
    use VolumePhase::*;
    let mut sights = vec![
        made(false),
        made(true),
        away(Health::Offline),
        away(Health::Replaced),
        away(Health::Damaged),
    ];
    sights.extend([false, true].map(|has_data| Found::Unrecorded { has_data }));
    sights.push(Found::Recorded(Facts {
        stage: Stage::Creating,
        ..Facts::default()
    }));
    let trash = Trash::new(TrashReason::Deleted, Time(jiff::Timestamp::UNIX_EPOCH));
    let mut cases = Vec::new();
    for last in [
        None,
        Some(Pending),
        Some(Refused),
        Some(Ready),
        Some(Trashed),
        Some(Erased),
    ] {
        for erase in [
            None,
            order("v", false),
            order("v", true),
            order("another", false),
        ] {
            for (existing, trashed) in [(false, false), (false, true), (true, false), (true, true)]
            {
                let volume = volume(last, |spec| {
                    spec.erase = erase.clone();
                    spec.existing = existing;
                    spec.trash = trashed.then(|| trash.clone());
                });
                cases.extend(sights.iter().map(|found| (volume.clone(), found.clone())));
            }
        }
    }
    cases
}

#[test]
fn the_safety_rules_hold_in_every_case() {
    for (mut volume, found) in cases() {
        let action = decide(&volume, &found);
        let case = format!("{volume:?} {found:?}");
        let last = volume.status.clone().unwrap_or_default().phase;
        let has_data = found == made(true) || found == Found::Unrecorded { has_data: true };
        let ordered = volume
            .spec
            .erase
            .as_ref()
            .is_some_and(|order| order.volume == "v" && !(order.only_if_unused && has_data));
        let known =
            volume.spec.existing || !matches!(last, VolumePhase::Pending | VolumePhase::Refused);
        assert!(action != Action::Erase || ordered, "{case}");
        assert!(action != Action::Create || !known && !ordered, "{case}");

        let status = report(&volume, &found, &Outcome::Done);
        assert_eq!(status.observed_generation, 2);
        assert!(
            status.phase != VolumePhase::Erased || ordered || last == VolumePhase::Erased,
            "{case}"
        );
        assert!(
            !status.health.is_gone()
                || [
                    away(Health::Replaced),
                    Found::Unrecorded { has_data: false }
                ]
                .contains(&found),
            "{case}"
        );
        if action != Action::Erase {
            volume.status = Some(status.clone());
            assert_eq!(
                report(&volume, &found, &Outcome::Done),
                status,
                "an idle volume is written again: {case}"
            );
        }
    }
}

#[test]
fn an_erase_of_an_unused_volume_is_declined_once_it_is_handed_out() {
    let volume = volume(Some(VolumePhase::Ready), |spec| {
        spec.erase = order("v", true)
    });
    assert_eq!(
        (decide(&volume, &made(false)), decide(&volume, &made(true))),
        (Action::Erase, Action::Align)
    );
    let status = report(&volume, &made(true), &Outcome::Done);
    assert_eq!(
        (status.phase, status.handed_out),
        (VolumePhase::Ready, true)
    );
}

#[test]
fn an_erase_waits_only_for_data_that_may_come_back() {
    let phase = |last, health| {
        report(
            &volume(last, |spec| spec.erase = order("v", false)),
            &away(health),
            &Outcome::Done,
        )
        .phase
    };
    assert_eq!(
        phase(Some(VolumePhase::Ready), Health::Offline),
        VolumePhase::Erasing
    );
    assert_eq!(
        phase(Some(VolumePhase::Ready), Health::Replaced),
        VolumePhase::Erased
    );
    assert_eq!(phase(None, Health::Offline), VolumePhase::Erased);
}

#[test]
fn a_refusal_stands_until_the_spec_changes() {
    let mut volume = volume(None, |_| {});
    let nothing = Found::Unrecorded { has_data: false };
    volume.status = Some(report(
        &volume,
        &nothing,
        &Outcome::Refused("no room".into()),
    ));
    assert_eq!(decide(&volume, &nothing), Action::Nothing);
    volume.metadata.generation = Some(3);
    assert_eq!(decide(&volume, &nothing), Action::Create);
}

#[test]
fn going_over_an_unenforced_size_is_announced_and_so_is_its_end() {
    let mut volume = volume(Some(VolumePhase::Ready), |_| {});
    let mut reason = |used| {
        let found = Found::Recorded(Facts {
            size_bytes: 100,
            used_bytes: Some(used),
            ..Facts::default()
        });
        let status = report(&volume, &found, &Outcome::Done);
        let reason = notice(&volume, &status).map(|notice| notice.reason);
        volume.status = Some(status);
        reason
    };
    assert_eq!(
        [100, 101, 99, 99].map(&mut reason),
        [None, Some("VolumeOverSize"), Some("VolumeHealthy"), None]
    );
}
