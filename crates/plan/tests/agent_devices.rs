//! Which devices are formatted, and where pools are mounted. Every device here is imaginary.

use holdfast_plan::agent::devices::{
    self, Contents, Device, Hardware, LABEL, Ledger, Origin, Probe, Scene, Slot, Verdict,
};
use holdfast_plan::api::devices::DeviceReason::*;
use holdfast_plan::api::devices::{DevicePool, DeviceState, MOUNT_FOLDER};
use holdfast_plan::base::object::Kind;
use holdfast_plan::base::refusal::Refusal;
use holdfast_plan::engine::{Engine, Seen};
use holdfast_plan::rules::devices::spec_for;
use serde_json::{Value, json};
use std::collections::BTreeSet;

const GIB: u64 = 1 << 30;

fn device(name: &str) -> Device {
    Device {
        name: format!("/dev/{name}"),
        links: vec![format!("/dev/made-up/{name}")],
        identity: Some(format!("serial:{name}")),
        model: "Fast".into(),
        size_bytes: GIB,
        ..Device::default()
    }
}

fn slot(name: &str, uuid: &str) -> Slot {
    Slot {
        uuid: uuid.into(),
        pool: "fast".into(),
        identity: format!("serial:{name}"),
        link: format!("/dev/made-up/{name}"),
        model: "Fast".into(),
        size_bytes: GIB,
    }
}

fn path(number: u32) -> String {
    format!("{MOUNT_FOLDER}/fast-{number}")
}

fn signed(kind: &str, uuid: &str, label: &str) -> Contents {
    Contents {
        signature: Some(devices::Signature {
            kind: kind.into(),
            uuid: uuid.into(),
            label: label.into(),
        }),
        ..Contents::default()
    }
}

fn noise(fingerprint: &str) -> Contents {
    Contents {
        fingerprint: Some(fingerprint.into()),
        ..Contents::default()
    }
}

/// A node whose first device is blank and selected.
#[derive(Clone)]
struct Node {
    name: &'static str,
    blind_spot: Option<&'static str>,
    selector: Value,
    devices: Vec<Device>,
    ledger: Ledger,
    needed: BTreeSet<String>,
    contents: Result<Contents, Refusal>,
    opener: Option<String>,
    reads: u32,
}

impl Probe for Node {
    fn contents(&mut self, _: &Device) -> Result<Contents, Refusal> {
        self.reads += 1;
        self.contents.clone()
    }

    fn user(&mut self, _: &Device) -> Result<Option<String>, Refusal> {
        Ok(self.opener.clone())
    }
}

impl Node {
    fn with(change: impl FnOnce(&mut Self)) -> Self {
        let mut node = Self {
            name: "node-1",
            blind_spot: None,
            selector: json!({"paths": ["/dev/made-up/*"]}),
            devices: vec![device("a")],
            ledger: Ledger::default(),
            needed: BTreeSet::new(),
            contents: Ok(Contents::default()),
            opener: None,
            reads: 0,
        };
        change(&mut node);
        node
    }

    fn verdict(&mut self) -> Verdict {
        let pool = json!({"name": "fast", "selector": self.selector});
        let pool: DevicePool = serde_json::from_value(pool).unwrap();
        let facts = self.clone();
        let scene = Scene {
            node: facts.name,
            blind_spot: facts.blind_spot,
            pools: &[pool],
            devices: &facts.devices,
            ledger: &facts.ledger,
            needed: &facts.needed,
        };
        scene.verdicts(self).remove(0)
    }

    fn state(&mut self) -> DeviceState {
        self.verdict().entry.state
    }

    fn assume_blank(&mut self) {
        self.selector["model"] = "Fast".into();
        self.selector["assumeBlank"] = true.into();
    }

    fn confirm(&mut self) {
        self.selector["confirm"] = json!([self.verdict().entry.code.unwrap()]);
    }
}

#[test]
fn a_device_must_meet_every_condition_of_a_sound_selector() {
    let paths = ["/dev/made-up/*"];
    let whole = json!({"paths": paths, "minSize": "1Gi", "maxSize": "1Gi", "model": "F*", "rotational": false});
    assert_eq!(
        Node::with(|it| it.selector = whole).state(),
        DeviceState::ToFormat
    );
    for selector in [
        json!({}),
        json!({"paths": []}),
        json!({"model": "Fast"}),
        json!({"paths": [""]}),
        json!({"paths": ["*"]}),
        json!({"paths": ["/dev/*"]}),
        json!({"paths": ["/dev/*/a"]}),
        json!({"paths": ["/dev/made-up/b*"]}),
        json!({"paths": paths, "minSize": "2Gi"}),
        json!({"paths": paths, "maxSize": "1G"}),
        json!({"paths": paths, "minSize": "lots"}),
        json!({"paths": paths, "model": "Slow"}),
        json!({"paths": paths, "model": ""}),
        json!({"paths": paths, "rotational": true}),
        json!({"paths": paths, "assumeBlank": true}),
    ] {
        let mut node = Node::with(|it| it.selector = selector.clone());
        assert_eq!(
            (node.state(), node.reads),
            (DeviceState::NotSelected, 0),
            "{selector}"
        );
    }
}

#[test]
fn some_refusals_yield_to_no_word() {
    let cases: [(fn(&mut Node), _); 12] = [
        (
            |it| it.devices[0].user = Some("it is mounted".into()),
            InUse,
        ),
        (|it| it.opener = Some("dd has it open".into()), InUse),
        (|it| it.devices[0].origin = Origin::Partition, Unfit),
        (|it| it.devices[0].origin = Origin::Memory, Unfit),
        (|it| it.devices[0].origin = Origin::Image, Unfit),
        (|it| it.devices[0].read_only = true, Unfit),
        (|it| it.devices[0].size_bytes = 1 << 20, Unfit),
        (|it| it.devices[0].identity = None, NoIdentity),
        (
            |it| {
                it.devices.push(Device {
                    name: "/dev/b".into(),
                    ..device("a")
                })
            },
            Duplicate,
        ),
        (|it| it.contents = Err("I/O error".into()), Unreadable),
        (
            |it| it.contents = Ok(signed("xfs", "u", "other")),
            Signature,
        ),
        (|it| it.contents = Ok(signed("ext4", "u", LABEL)), Signature),
    ];
    for (change, reason) in cases {
        let mut node = Node::with(|it| it.contents = Ok(noise("1")));
        node.confirm();
        node.assume_blank();
        change(&mut node);
        let Verdict { entry, action } = node.verdict();
        assert_eq!(
            (entry.reason, entry.code, action),
            (Some(reason), None, None)
        );
    }
}

#[test]
fn a_code_serves_for_one_node_one_device_and_one_format() {
    let mut node = Node::with(|it| it.contents = Ok(noise("1")));
    assert_eq!(node.verdict().entry.reason, Some(NotBlank));
    node.confirm();
    assert_eq!(node.state(), DeviceState::ToFormat);
    let changes: [fn(&mut Node); 4] = [
        |it| it.name = "node-2",
        |it| it.devices[0] = device("b"),
        |it| it.contents = Ok(noise("2")),
        |it| drop(it.ledger.slots.insert(path(0), slot("a", "u"))),
    ];
    for change in changes {
        let mut changed = node.clone();
        change(&mut changed);
        assert_eq!(changed.verdict().entry.reason, Some(NotBlank));
    }
}

#[test]
fn a_word_for_a_model_never_reaches_a_damaged_pool() {
    let mut node = Node::with(|it| it.contents = Ok(noise("1")));
    node.assume_blank();
    assert_eq!(node.state(), DeviceState::ToFormat);

    let mut recorded = node.clone();
    recorded.ledger.slots.insert(path(0), slot("a", "u"));
    assert_eq!(recorded.verdict().entry.reason, Some(NotBlank));
    node.contents.as_mut().unwrap().has_remnants = true;
    assert_eq!(node.verdict().entry.reason, Some(NotBlank));
}

#[test]
fn a_disk_that_may_be_another_drivers_needs_a_word() {
    for (origin, reason) in [
        (Origin::Network, NetworkDisk),
        (Origin::Virtual, VirtualDisk),
    ] {
        for contents in [Contents::default(), signed("xfs", "u", LABEL)] {
            let mut node = Node::with(|it| it.devices[0].origin = origin);
            node.contents = Ok(contents);
            node.assume_blank();
            assert_eq!(node.verdict().entry.reason, Some(reason));

            for (link, is_lasting) in [
                ("/dev/disk/by-id/made-up", true),
                ("/dev/disk/by-path/made-up", false),
                ("/dev/a", false),
            ] {
                let mut named = node.clone();
                named.devices[0].links = vec![link.into()];
                named.selector["paths"] = json!([link]);
                let is_taken = is_lasting && origin == Origin::Virtual;
                let refusal = (!is_taken).then_some(reason);
                assert_eq!(named.verdict().entry.reason, refusal, "{link}");
            }
            node.confirm();
            assert!(node.verdict().action.is_some());
        }
    }
}

#[test]
fn a_device_is_as_remote_as_what_it_is_built_on() {
    let at = |sysfs| Hardware {
        sysfs,
        ..Hardware::default()
    };
    let nvme = |model| Hardware {
        model,
        ..at("/pci0/nvme/nvme1/nvme1n1")
    };
    let tcp = ["tcp".to_owned()];
    let iscsi = at("/platform/host3/session1/target3/block/sdc");
    let backing_file = "/mnt/a/.holdfast/volumes/pvc-1";
    for (stack, origin) in [
        (
            vec![nvme("Amazon EC2 NVMe Instance Storage")],
            Origin::Local,
        ),
        (vec![nvme("Amazon Elastic Block Store")], Origin::Network),
        (
            vec![Hardware {
                transports: &tcp,
                ..nvme("")
            }],
            Origin::Network,
        ),
        (vec![at("/rbd/0/block/rbd0")], Origin::Network),
        (vec![at("/virtual/block/dm-0"), iscsi], Origin::Network),
        (vec![at("/virtual/block/md0"), nvme("")], Origin::Virtual),
        (vec![at("/pci0/virtio3/block/vdz")], Origin::Virtual),
        (vec![at("/virtual/block/zram9")], Origin::Memory),
        (
            vec![Hardware {
                backing_file,
                ..at("/virtual/block/loop9")
            }],
            Origin::Image,
        ),
    ] {
        assert_eq!(Origin::of(&stack), origin, "{stack:?}");
    }
}

#[test]
fn a_format_is_resumed_only_if_the_node_and_the_device_both_say_so() {
    let state = |intent: &str, stamp: &str, contents: Contents| {
        let mut node = Node::with(|it| {
            it.ledger.intents.insert("serial:a".into(), intent.into());
        });
        let unfinished = (!stamp.is_empty()).then(|| stamp.into());
        node.contents = Ok(Contents {
            unfinished,
            ..contents
        });
        node.state()
    };
    use DeviceState::*;
    assert_eq!(state("u", "u", noise("1")), ToFormat);
    assert_eq!(state("u", "u", signed("xfs", "u", LABEL)), ToFormat);
    assert_eq!(state("u", "", signed("xfs", "u", LABEL)), ToMount);
    assert_eq!(state("u", "", noise("1")), Skipped);
    assert_eq!(state("u", "u", signed("btrfs", "other", "")), Skipped);
    assert_eq!(state("other", "u", signed("xfs", "u", LABEL)), Skipped);
}

#[test]
fn a_pool_that_is_no_longer_selected_is_mounted_only_for_its_volumes() {
    let mut node = Node::with(|it| it.selector = json!({}));
    node.ledger.slots.insert(path(0), slot("a", "u"));
    node.contents = Ok(signed("xfs", "u", LABEL));
    assert_eq!(node.state(), DeviceState::NotSelected);
    node.needed.insert(path(0));
    assert_eq!(node.state(), DeviceState::ToMount);
    node.contents = Ok(Contents::default());
    assert_eq!(node.state(), DeviceState::NotSelected);
}

#[test]
fn a_stamp_that_a_tenant_wrote_keeps_no_pool_unmounted() {
    for (stamp, is_recorded) in [("u", true), ("other", true), ("other", false)] {
        let mut node = Node::with(|it| {
            it.contents = Ok(Contents {
                unfinished: Some(stamp.into()),
                ..signed("btrfs", "u", LABEL)
            });
        });
        if is_recorded {
            node.ledger.slots.insert(path(0), slot("a", "u"));
        }
        assert_eq!(node.state(), DeviceState::ToMount);
        node.ledger.intents.insert("serial:a".into(), stamp.into());
        assert_eq!(node.state(), DeviceState::ToMount);
    }
}

#[test]
fn while_discovery_is_in_doubt_only_recorded_pools_are_mounted() {
    let mut node = Node::with(|it| it.blind_spot = Some("cannot list /mnt/disks"));
    let Verdict { entry, action } = node.verdict();
    assert!(action.is_none() && entry.message.unwrap().contains("cannot list /mnt/disks"));
    node.contents = Ok(signed("xfs", "u", LABEL));
    assert_eq!(node.state(), DeviceState::Skipped);
    for last_device in ["a", "b"] {
        node.ledger.slots.insert(path(0), slot(last_device, "u"));
        assert_eq!(node.state(), DeviceState::ToMount);
    }
}

/// Where a filesystem is mounted, if those of `old` were at the first paths. The pool at `path(0)` has volumes.
fn place(old: &[Slot], new: Slot, is_new: bool, devices: &[Device]) -> String {
    let mut ledger = Ledger::default();
    ledger.slots.extend((0..).map(path).zip(old.to_vec()));
    if is_new {
        ledger
            .intents
            .insert(new.identity.clone(), new.uuid.clone());
    }
    let needed = BTreeSet::from([path(0)]);
    let placed = ledger.place(new, devices, &needed, &needed);
    assert!(ledger.intents.is_empty());
    placed
}

#[test]
fn a_pool_that_may_only_be_absent_keeps_its_place() {
    let old = [slot("a", "old")];
    assert_eq!(place(&old, slot("b", "old"), false, &[]), path(0));
    assert_eq!(place(&old, slot("a", "new"), true, &[device("a")]), path(0));
    let same_link = Slot {
        link: old[0].link.clone(),
        ..slot("b", "new")
    };
    for is_new in [true, false] {
        assert_eq!(place(&old, same_link.clone(), is_new, &[]), path(1));
        assert_eq!(place(&[], slot("b", "new"), is_new, &[]), path(1));
    }
}

#[test]
fn a_blank_instance_store_takes_the_place_of_one_that_has_gone() {
    let of_model = |model: &str, name: &str| Slot {
        model: model.into(),
        ..slot(name, name)
    };
    let store = |name: &str| of_model("Amazon EC2 NVMe Instance Storage", name);
    let old = [store("a")];
    assert_eq!(place(&old, store("b"), true, &[]), path(0));
    assert_eq!(place(&[], store("b"), true, &[]), path(0));
    assert_eq!(place(&old, store("b"), false, &[]), path(1));
    assert_eq!(place(&old, store("b"), true, &[device("a")]), path(1));
    assert_eq!(place(&[slot("a", "a")], store("b"), true, &[]), path(1));
    assert_eq!(
        place(&[store("a"), store("c")], store("b"), true, &[]),
        path(1)
    );
    let elsewhere = Slot {
        pool: "slow".into(),
        ..store("b")
    };
    assert!(place(&old, elsewhere, true, &[]).ends_with("slow-0"));
    let lasting = |name: &str| of_model("nvme_card-pd", name);
    assert_eq!(place(&[lasting("a")], lasting("b"), true, &[]), path(1));
}

#[test]
fn the_first_ledger_opens_whole() {
    let slot = json!({"uuid": "u", "pool": "p", "identity": "i", "link": "/l", "model": "m", "sizeBytes": 1});
    let stored = json!({"slots": {"/p": slot}, "intents": {"j": "v"}});
    let ledger: Ledger = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(json!(ledger), stored);
}

#[test]
fn a_node_is_told_of_every_pv_that_can_be_used_on_it() {
    let now = jiff::Timestamp::UNIX_EPOCH;
    let mut engine = Engine::new(Default::default(), &[], now);
    let labels = json!({"kubernetes.io/hostname": "node-1", "zone": "a"});
    let metadata = json!({"name": "node-1", "uid": "n", "resourceVersion": "1", "labels": labels});
    let node = json!({"metadata": metadata, "spec": {}, "status": {}});
    let mut show = |kind, object: Value| {
        let text = object.to_string();
        engine
            .observe(kind, None, Seen::Present(&text), now)
            .unwrap();
    };
    show(Kind::Node, node);
    let among = |key: &str, values: &[&str]| {
        let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": values}]});
        json!({"required": {"nodeSelectorTerms": [term]}})
    };
    for (name, affinity) in [
        ("anywhere", json!({})),
        (
            "either",
            among("kubernetes.io/hostname", &["node-2", "node-1"]),
        ),
        ("zonal", among("zone", &["a"])),
        ("other-node", among("kubernetes.io/hostname", &["node-2"])),
        ("other-zone", among("zone", &["b"])),
    ] {
        let metadata = json!({"name": name, "uid": name, "resourceVersion": "1"});
        let spec = json!({"hostPath": {"path": "/dev/made-up/a"}, "nodeAffinity": affinity});
        show(Kind::Pv, json!({"metadata": metadata, "spec": spec}));
    }
    let node = engine.world.nodes.named("node-1").unwrap();
    let spec = spec_for(&engine.world, node, true).unwrap();
    assert_eq!(
        Vec::from_iter(spec.foreign.keys()),
        ["anywhere", "either", "zonal"]
    );
}
