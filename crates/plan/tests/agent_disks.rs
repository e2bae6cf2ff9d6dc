//! When a pool counts as hung, and when a disk counts as failing.

use holdfast_plan::agent::disk_health::{is_slow, judge};
use holdfast_plan::agent::hang::{Signs, Verdict, Watch};
use holdfast_plan::api::DiskHealth;
use jiff::{SignedDuration, Timestamp};
use std::time::Duration;

/// The second at which the pool first counts as hung, if its probe never ends.
fn hung_after(signs: impl Fn(u64) -> Signs) -> Option<u64> {
    let mut watch = Watch::default();
    let mut is_probe_running = false;
    (0..1000).find(|second| {
        let signs = Signs {
            is_probe_running,
            ..signs(*second)
        };
        let verdict = watch.look(signs, Duration::from_secs(*second));
        is_probe_running |= verdict == Verdict::Probe;
        verdict == Verdict::Hung
    })
}

fn working(second: u64, completed: Option<u64>) -> Signs {
    Signs {
        longest_work: Duration::from_secs(second),
        completed,
        ..Signs::default()
    }
}

#[test]
fn a_silent_disk_is_hung_soon_and_a_busy_one_late() {
    assert_eq!(hung_after(|second| working(second, Some(7))), Some(11));
    assert_eq!(hung_after(|second| working(second, None)), Some(11));
    assert_eq!(
        hung_after(|second| working(second, Some(second))),
        Some(121)
    );
}

#[test]
fn a_pool_that_the_agent_is_not_in_is_probed_only_if_its_requests_stall() {
    let in_flight = |completed| Signs {
        has_requests_in_flight: true,
        ..working(0, Some(completed))
    };
    assert_eq!(hung_after(|_| working(0, Some(7))), None);
    assert_eq!(hung_after(in_flight), None);
    assert_eq!(hung_after(|_| in_flight(7)), Some(11));
}

#[test]
fn long_work_is_no_hang_while_probes_are_answered() {
    let mut watch = Watch::default();
    let look = |second| watch.look(working(second, Some(7)), Duration::from_secs(second));
    let verdicts: Vec<_> = (1..=100).map(look).collect();
    assert!(!verdicts.contains(&Verdict::Hung));
    let probes = verdicts.iter().filter(|it| **it == Verdict::Probe);
    assert_eq!(probes.count(), 20);
}

fn hour(number: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_hours(number)
}

fn errors(count: u64) -> DiskHealth {
    DiskHealth {
        filesystem_errors: Some(count),
        ..DiskHealth::default()
    }
}

#[test]
fn a_new_error_counts_for_a_day_or_until_a_repair() {
    let old = judge(None, &errors(5), hour(0));
    assert_eq!(old.failing, None);
    let unread = judge(Some(&old), &DiskHealth::default(), hour(1));
    assert_eq!(judge(Some(&unread), &errors(5), hour(2)), old);
    let new = judge(Some(&unread), &errors(6), hour(2));
    let is_failing = |count, at| judge(Some(&new), &errors(count), at).failing.is_some();
    assert!(is_failing(6, hour(25)));
    assert!(!is_failing(6, hour(26)));
    assert!(!is_failing(0, hour(3)));
}

#[test]
fn every_critical_warning_about_the_data_counts_but_heat_and_wear_do_not() {
    let with = |bit: u32| {
        let read = DiskHealth {
            critical_warning: Some(1 << bit),
            wear_percent: Some(120),
            ..DiskHealth::default()
        };
        judge(None, &read, hour(0))
    };
    let failing = (0..8).filter(|bit| with(*bit).failing.is_some());
    assert_eq!(Vec::from_iter(failing), [0, 2, 3, 4]);
    assert!(with(1).is_too_hot_or_cold() && !with(0).is_too_hot_or_cold());
}

#[test]
fn a_few_slow_requests_do_not_make_a_slow_disk() {
    assert!(is_slow(20, 20_000));
    assert!(!is_slow(20, 19_000) && !is_slow(2, 20_000) && !is_slow(0, 0));
}
