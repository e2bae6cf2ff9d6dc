//! Seeded fuzzing of local-path's patterns and `config.json`. `HOLDFAST_SEEDS` multiplies the runs.

use fastrand::Rng;
use holdfast_plan::model::{Class, Meta, View};
use holdfast_plan::rules::adoption::class::LocalPathClass;
use holdfast_plan::rules::adoption::config::{Config, FILE};
use serde_json::{Value, json};
use std::path::{Component, Path};

fn seeds() -> impl Iterator<Item = Rng> {
    (0..200 * std::env::var("HOLDFAST_SEEDS").map_or(25, |count| count.parse().unwrap()))
        .map(Rng::with_seed)
}

fn pick<T: Clone>(dice: &mut Rng, choices: &[T]) -> T {
    choices[dice.usize(..choices.len())].clone()
}

/// An expression, and the text that it must give.
fn expression(dice: &mut Rng, depth: u32) -> (String, String) {
    if depth == 0 || dice.bool() {
        let (source, text) = pick(
            dice,
            &[
                ("$.PVName", "pvc-1"),
                ("$.PVC.Name", "data"),
                ("$.PVC.Namespace", "db"),
                ("$.PVC.Labels.app", "pg"),
                ("(index $.PVC.Annotations \"a.io/dir\")", "{{x}}"),
                ("(index $.PVC.Labels `none`)", ""),
                ("\"é }}\"", "é }}"),
            ],
        );
        return (source.into(), text.into());
    }
    let (a, first) = expression(dice, depth - 1);
    let (b, second) = expression(dice, depth - 1);
    match dice.u8(..4) {
        0 => (
            format!("(or {a} {b})"),
            if first.is_empty() { second } else { first },
        ),
        1 => (
            format!("(and {a} {b})"),
            if first.is_empty() { first } else { second },
        ),
        2 => (
            format!("(printf \"%s-%v\" {a} {b})"),
            format!("{first}-{second}"),
        ),
        _ => (
            format!("({b} | printf `%s_%s` {a})"),
            format!("{first}_{second}"),
        ),
    }
}

fn pattern(dice: &mut Rng, depth: u32) -> (String, String) {
    let (source, text) = expression(dice, 2);
    if depth == 0 {
        return (
            pick(
                dice,
                &["{{ E }}", "{{E}}", " \n{{- E -}}\t", "{{/* } */}}{{ E }}"],
            )
            .replace('E', &source),
            text,
        );
    }
    let (a, first) = pattern(dice, depth - 1);
    let (b, second) = pattern(dice, depth - 1);
    let (other, compared) = expression(dice, 0);
    let choose = |truth: bool| if truth { first.clone() } else { second.clone() };
    match dice.u8(..4) {
        0 => (format!("{a}+{b}"), format!("{first}+{second}")),
        1 => (
            format!("{{{{ if eq {source} {other} }}}}{a}{{{{ else }}}}{b}{{{{ end }}}}"),
            choose(text == compared),
        ),
        2 => (
            format!("{{{{ if not {source} }}}}{a}{{{{ else if {source} }}}}{b}{{{{ end }}}}"),
            choose(text.is_empty()),
        ),
        _ => (
            format!("{{{{ with {source} }}}}{{{{ . }}}}{{{{ else }}}}{a}{{{{ end }}}}"),
            if text.is_empty() { first } else { text },
        ),
    }
}

fn folder(
    pattern: &str,
    dir: &str,
    allow_unsafe: bool,
) -> Result<String, holdfast_plan::base::refusal::Refusal> {
    let parameters =
        json!({"pathPattern": pattern, "allowUnsafePathPattern": allow_unsafe.to_string()});
    let class =
        Class::parse(&json!({"metadata": {"name": "c"}, "parameters": parameters}).to_string())
            .unwrap();
    let claim = json!({"namespace": "db", "name": "data", "labels": {"app": "pg"}, "annotations": {"a.io/dir": dir}});
    LocalPathClass::read(&class)?.folder(
        "pvc-1",
        &Meta::of_json(&json!({"metadata": claim}).to_string()).unwrap(),
    )
}

fn mangle(dice: &mut Rng, text: &str, pieces: &[&str]) -> String {
    let mut characters: Vec<char> = text.chars().collect();
    for _ in 0..dice.u8(1..4) {
        let at = dice.usize(..=characters.len());
        characters.splice(
            at..characters.len().min(at + dice.usize(..3)),
            pick(dice, pieces).chars(),
        );
    }
    characters.into_iter().collect()
}

fn is_plain(path: &str) -> bool {
    let is_name = |part: Component| matches!(part, Component::Normal(name) if name != ".holdfast" && name.len() <= 255);
    !path.is_empty()
        && Path::new(path).components().all(is_name)
        && !path.contains(char::is_control)
}

#[test]
fn a_generated_pattern_gives_the_text_that_it_was_built_to_give() {
    let mut compared = 0;
    for mut dice in seeds() {
        let depth = dice.u32(..3);
        let (source, text) = pattern(&mut dice, depth);
        let source = format!("db/data/x{source}");
        if source.len() <= 1024 {
            assert_eq!(
                folder(&source, "{{x}}", false),
                Ok(format!("db/data/x{text}")),
                "{source}"
            );
            compared += 1;
        }
    }
    assert!(compared > seeds().count() / 2);
}

#[test]
fn no_pattern_and_no_annotation_leads_out_of_the_base() {
    const PIECES: [&str; 14] = [
        "",
        "/",
        "..",
        "/../",
        "/.holdfast/",
        "{{",
        "}}",
        "\"",
        "(",
        ")",
        "|",
        "\0",
        "é",
        "{{ end }}",
    ];
    let mut accepted = 0;
    let mut refused = 0;
    for mut dice in seeds() {
        let source = format!("{{{{ .PVC.Namespace }}}}/data/{}", pattern(&mut dice, 1).0);
        let source = if dice.bool() {
            mangle(&mut dice, &source, &PIECES)
        } else {
            source
        };
        let dir = mangle(&mut dice, "a/b", &PIECES);
        let allow_unsafe = dice.bool();
        match folder(&source, &dir, allow_unsafe) {
            Ok(path) => {
                assert!(
                    is_plain(&path) && (allow_unsafe || Path::new(&path).starts_with("db/data")),
                    "{source} gave {path}"
                );
                accepted += 1;
            }
            Err(cause) => {
                assert!(
                    cause.as_str().starts_with("pathPattern "),
                    "{source}: {cause}"
                );
                refused += 1;
            }
        }
    }
    assert!(
        accepted > refused / 10 && refused > accepted / 10,
        "{accepted} accepted, {refused} refused"
    );
}

/// A `config.json` in some spelling, and the paths that it gives to node `a` for class `c`.
fn config(dice: &mut Rng) -> (String, Vec<&'static str>) {
    let spellings = [
        ("/opt/a", "/opt/a"),
        ("/mnt//b/", "/mnt/b"),
        ("/x/../données c/.", "/données c"),
    ];
    let mut entries = Vec::new();
    let mut expected = None;
    for node in ["a", "b", "DEFAULT_PATH_FOR_NON_LISTED_NODES"] {
        let (written, clean): (Vec<&str>, Vec<&str>) =
            spellings.into_iter().filter(|_| dice.bool()).unzip();
        if node == "b" || dice.bool() {
            entries.push(json!({pick(dice, &["node", "Node"]): node, pick(dice, &["paths", "PATHS"]): written}));
            expected = expected.or((node != "b").then_some(clean));
        }
    }
    dice.shuffle(&mut entries);
    let map = json!({pick(dice, &["nodePathMap", "nodepathmap"]): entries, "sharedFileSystemPath": pick(dice, &[json!(""), Value::Null])});
    let top = if dice.bool() {
        map
    } else {
        json!({"storageClassConfigs": {"c": map}, "nodePathMap": [{"node": "a"}]})
    };
    (
        if dice.bool() {
            top.to_string()
        } else {
            format!("{top:#}\n").replace('\n', "\r\n")
        },
        expected.unwrap_or_default(),
    )
}

#[test]
fn a_generated_configuration_is_read_right_and_a_mangled_one_gives_plain_bases_or_a_fault() {
    let read = |text: String| Config::read(&[(FILE.into(), text)].into());
    for mut dice in seeds() {
        let (text, expected) = config(&mut dice);
        assert_eq!(
            read(text.clone())
                .unwrap()
                .for_class("c")
                .unwrap()
                .as_ref()
                .unwrap()
                .on("a"),
            expected,
            "{text}"
        );
        let mangled = mangle(
            &mut dice,
            &text,
            &[
                "",
                "/",
                "/..",
                "\"",
                "[",
                "{",
                ",",
                "null",
                "1",
                "\\u0000",
                "/.holdfast/",
            ],
        );
        let classes = read(mangled.clone())
            .map(|config| config.classes)
            .unwrap_or_default();
        for base in classes
            .values()
            .flatten()
            .flat_map(|paths| paths.0.values().flatten())
        {
            assert!(
                base.strip_prefix('/').is_some_and(is_plain),
                "{mangled} gave {base}"
            );
        }
    }
}
