//! The names in Holdfast's public interface, read in the same way from the first release and from the present code.

use e2e::*;
use std::collections::BTreeSet;
use std::path::Path;

pub type Names = BTreeSet<String>;

/// Every line of the list in `fixtures/first-release` is still there. Names may be added freely.
///
/// The first release must have them too, which shows that the list is its own and that the reading still works.
#[track_caller]
pub fn assert_kept(list: &str, old: &Names, new: &Names) {
    let path = format!("tests/fixtures/first-release/{list}.txt");
    let listed = std::fs::read_to_string(&path).unwrap();
    let listed: Names = listed.lines().map(String::from).collect();
    assert!(!listed.is_empty(), "{path} is empty");
    let unknown: Vec<_> = listed.difference(old).collect();
    assert!(
        unknown.is_empty(),
        "{path} lists what the first release did not show: {unknown:#?}"
    );
    let gone: Vec<_> = listed.difference(new).collect();
    assert!(
        gone.is_empty(),
        "these are in {path}, and are gone: {gone:#?}"
    );
}

/// Every command, with its flags and the choices that they offer.
pub fn flags(binary: &Path) -> Names {
    let mut names = Names::new();
    add_command(binary, "", &mut names);
    names
}

fn add_command(binary: &Path, command: &str, names: &mut Names) {
    let mut ask = xtask::cmd!(binary);
    let help = ask
        .args(command.split_whitespace())
        .arg("-h")
        .read()
        .unwrap();
    let whole = format!("holdfast{command}");
    let mut section = "";
    let mut flag = whole.clone();
    for line in help.lines() {
        let Some(entry) = line.strip_prefix("  ") else {
            section = line;
            continue;
        };
        let words = entry
            .split_whitespace()
            .map(|word| word.trim_end_matches(','));
        if section == "Commands:" {
            for child in words.take(1).filter(|child| *child != "help") {
                add_command(binary, &format!("{command} {child}"), names);
            }
            continue;
        }
        for spelling in words.take_while(|word| word.starts_with('-')) {
            flag = format!("{whole} {spelling}");
            names.insert(flag.clone());
        }
        for choice in choices(entry) {
            names.insert(format!("{flag} {choice}"));
        }
    }
    names.insert(whole);
}

fn choices(help: &str) -> Vec<&str> {
    let Some((_, rest)) = help.split_once("[possible values: ") else {
        return Vec::new();
    };
    let (listed, _) = rest.split_once(']').unwrap();
    listed.split(", ").collect()
}

/// Every value that the chart's schema allows.
pub fn chart_values(chart: &Path) -> Names {
    let schema = std::fs::read(chart.join("values.schema.json")).unwrap();
    let schema: Value = serde_json::from_slice(&schema).unwrap();
    let mut names = Names::new();
    add_schema(&schema, &schema, "values", &mut names);
    names
}

/// Every field of the CRDs among these objects.
pub fn crd_fields(objects: &[Value]) -> Names {
    let mut names = Names::new();
    for object in objects
        .iter()
        .filter(|it| it["kind"] == "CustomResourceDefinition")
    {
        let kind = text(&object["spec"]["names"]["kind"]);
        for version in items(&object["spec"]["versions"]) {
            let schema = &version["schema"]["openAPIV3Schema"];
            let path = format!("{}/{kind}", text(&version["name"]));
            add_schema(schema, schema, &path, &mut names);
        }
    }
    names
}

/// Adds `path`, `path: TYPE` for each of its types, `path = CHOICE` for each of its choices, and all below it.
fn add_schema(root: &Value, schema: &Value, path: &str, names: &mut Names) {
    names.insert(path.into());
    if let Some(pointer) = text(&schema["$ref"]).strip_prefix('#') {
        add_schema(root, root.pointer(pointer).unwrap(), path, names);
    }
    let types = &schema["type"];
    for kind in items(types).iter().chain([types]).filter_map(Value::as_str) {
        names.insert(format!("{path}: {kind}"));
    }
    for choice in items(&schema["enum"]) {
        names.insert(format!("{path} = {choice}"));
    }
    for (field, inner) in schema["properties"].as_object().into_iter().flatten() {
        add_schema(root, inner, &format!("{path}.{field}"), names);
    }
    for (keyword, mark) in [("items", "[]"), ("additionalProperties", ".*")] {
        if schema[keyword].is_object() {
            add_schema(root, &schema[keyword], &format!("{path}{mark}"), names);
        }
    }
}

/// Every field of a command's output, as `COMMAND .items[].name`.
pub fn json_fields(command: &str, output: &Value) -> Names {
    let mut names = Names::new();
    add_fields(output, &format!("{command} "), &mut names);
    names
}

fn add_fields(value: &Value, path: &str, names: &mut Names) {
    for item in items(value) {
        add_fields(item, &format!("{path}[]"), names);
    }
    for (field, inner) in value.as_object().into_iter().flatten() {
        let path = format!("{path}.{field}");
        add_fields(inner, &path, names);
        names.insert(path);
    }
}

/// Each metric that node-1's agent and the controller serve, as `NAME TYPE`, and as `NAME{LABEL}` where it has samples.
pub fn metrics(c: &Cluster) -> Names {
    let pages = c.agent_metrics("node-1") + &c.controller_metrics();
    let mut names = Names::new();
    for line in pages.lines() {
        if let Some(name_and_type) = line.strip_prefix("# TYPE ") {
            names.insert(name_and_type.into());
        } else if let Some((name, labels)) = line.split_once('{') {
            for (label, _) in labels.split("\",").filter_map(|pair| pair.split_once('=')) {
                names.insert(format!("{name}{{{label}}}"));
            }
        }
    }
    names
}
