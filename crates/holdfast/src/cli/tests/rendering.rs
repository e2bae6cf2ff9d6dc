use crate::cli::observer::FOR_CLAIMS;
use crate::cli::terminal::Palette;
use crate::cli::{doctor, manifest, usage, wait, why};
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::diagnosis::waiting::{Rules, Wait};
use holdfast_plan::diagnosis::{self, Facts, Judge, Reason};
use insta::assert_snapshot;
use std::time::Duration;

const PLAIN: Palette = Palette { colour: false };
const MANUAL: &str = include_str!("../../../../../docs/cli.md");

fn with_cluster(test: impl FnOnce(&Judge)) {
    let objects = manifest::parse("cluster.yaml", include_bytes!("cluster.yaml"))
        .unwrap()
        .remove(0)
        .value;
    let mut facts = Facts {
        all_namespaces: true,
        ..Facts::default()
    };
    for kind in [
        FOR_CLAIMS,
        &[
            Kind::Claim,
            Kind::NodeInventory,
            Kind::StoredBackup,
            Kind::BackupTarget,
        ],
    ]
    .concat()
    {
        for object in objects[kind.as_str()].as_array().into_iter().flatten() {
            facts.put(kind, &object.to_string()).unwrap();
        }
    }
    test(&Judge::new(&facts, jiff::Timestamp::UNIX_EPOCH));
}

#[test]
fn wait() {
    with_cluster(|judge| {
        let none = Duration::ZERO;
        let rules = Rules {
            timeout: none,
            settle: none,
            until_bound: false,
            strict: false,
            needs_a_claim: false,
        };
        let round = Wait::new(rules, None).assess(judge, none);
        assert_snapshot!(
            "wait",
            format!("{}\n{:#}", wait::text(&round, PLAIN), wait::data(&round))
        );
    });
}

#[test]
fn why() {
    with_cluster(|judge| {
        let text = |name| why::text(&judge.chain(&Key::new("db", name), None), PLAIN, false);
        assert_snapshot!(
            "why",
            ["huge", "replica", "backup", "date"].map(text).join("\n")
        );
    });
}

#[test]
fn doctor() {
    with_cluster(|judge| {
        let findings = diagnosis::doctor::examine(judge);
        assert_snapshot!("doctor", doctor::text(&findings, PLAIN, false));
        findings.iter().for_each(|finding| {
            assert!(
                MANUAL.contains(&format!("`{}`", finding.code)),
                "{}",
                finding.code
            )
        });
    });
}

#[test]
fn tables() {
    with_cluster(|judge| {
        let volumes = [
            diagnosis::usage::claimed_volumes(judge),
            diagnosis::usage::released_volumes(judge.facts),
        ]
        .concat();
        let nodes = diagnosis::usage::nodes(judge.facts, true);
        let tables = [false, true].map(|wide| {
            [
                usage::volume_table(&volumes, wide, wide, wide),
                usage::node_table(&nodes, wide),
            ]
        });
        let text: Vec<String> = tables
            .iter()
            .flatten()
            .map(|table| table.render(PLAIN))
            .collect();
        assert_snapshot!(
            "tables",
            format!(
                "{}\n{:#}",
                text.join("\n"),
                serde_json::json!([volumes[0], nodes[0]])
            )
        );
    });
}

#[test]
fn the_manual_has_every_reason_with_its_state() {
    for reason in Reason::ALL {
        assert!(
            MANUAL.contains(&format!("| `{reason:?}` | {:?} |", reason.state())),
            "{reason:?}"
        );
    }
}

#[test]
fn a_pool_that_hangs_or_fails_says_so() {
    let health = |change: fn(&mut diagnosis::usage::PoolRow)| {
        let mut text = String::new();
        with_cluster(|judge| {
            let mut nodes = diagnosis::usage::nodes(judge.facts, false);
            nodes[0].pools[0].closed = true;
            change(&mut nodes[0].pools[0]);
            text = usage::node_table(&nodes[..1], false).render(PLAIN);
        });
        text
    };
    assert!(health(|pool| pool.failing = true).contains("Failing"));
    assert!(health(|pool| pool.unresponsive = true).contains("Unresponsive"));
}
