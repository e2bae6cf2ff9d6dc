//! `check-config`: reads another tool's ConfigMap, or the chart's values, as the controller would.

use super::manifest::{self, Document};
use super::output::Output;
use super::{Exit, check_adoption, terminal};
use holdfast_plan::base::names::nearest;
use holdfast_plan::base::selector::Labels;
use holdfast_plan::config::discovery::settings::DiscoverySettings;
use holdfast_plan::config::discovery::{self, Remark};
use serde_json::{Map, Value, json};
use std::path::PathBuf;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// A ConfigMap, a manifest that holds one and its StorageClasses, or the chart's values; `-` for standard input
    file: PathBuf,
    #[command(flatten)]
    output: Output,
}

/// The chart values that mean the same as a configuration.
struct Checked {
    /// A top-level key of the values, and what goes under it.
    section: (&'static str, Value),
    notices: Vec<Remark>,
}

type Outcome = Result<Checked, Remark>;

/// Another tool's ConfigMap.
struct Format {
    recognizes: fn(&Labels) -> bool,
    check: fn(&Labels) -> Outcome,
}

/// The first that recognizes a ConfigMap reads it. The last reads one that is alone in its file and unrecognized.
const FORMATS: &[Format] = &[Format {
    recognizes: is_static_provisioners,
    check: check_static_provisioners,
}];

fn is_static_provisioners(data: &Labels) -> bool {
    data.iter().any(|(key, text)| {
        nearest(key, &discovery::KEYS).is_some() || text.to_lowercase().contains("hostdir")
    })
}

fn check_static_provisioners(data: &Labels) -> Outcome {
    let reading = discovery::from_config_map(data)?;
    Ok(Checked {
        section: ("discovery", json!(reading.config)),
        notices: reading.notices,
    })
}

fn check_values(discovery: &Value) -> Outcome {
    let settings = DiscoverySettings::read(discovery.clone())?;
    let mut values = json!(settings.own.config);
    match settings.existing_config_map {
        Some(key) => values["existingConfigMap"] = key.to_string().into(),
        None if settings.own.config.storage_class_map.is_empty() => {
            let message =
                "names no class, so no disk would be published; add one, or set existingConfigMap"
                    .into();
            return Err(Remark {
                place: vec!["storageClassMap".into()],
                message,
            });
        }
        None => {}
    }
    Ok(Checked {
        section: ("discovery", values),
        notices: settings.own.notices,
    })
}

pub fn run(options: Options) -> anyhow::Result<Exit> {
    let documents = manifest::read(&options.file)?;
    let mut values = Map::new();
    let mut notices = Vec::new();
    let objects = objects(&documents);
    values.extend(
        check_adoption::check(&objects, &mut notices)?.map(|section| ("adopt".into(), section)),
    );
    for (document, pointer, outcome) in check_all(objects) {
        let at = |remark: &Remark| {
            let steps = remark
                .place
                .iter()
                .map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1")));
            format!(
                "{}: {remark}",
                document.place(&(pointer.clone() + &steps.collect::<String>()))
            )
        };
        let checked = outcome.map_err(|remark| Exit::BadInput.because(at(&remark)))?;
        notices.extend(checked.notices.iter().map(at));
        let (key, section) = checked.section;
        if values.insert(key.into(), section).is_some() {
            return Err(document.error(
                &pointer,
                &format!("is a second configuration of {key}; check one at a time"),
            ));
        }
    }
    if values.is_empty() {
        let message = "has no ConfigMap or StorageClass that Holdfast reads, and no `discovery` or `adopt` values; \
                       pass the output of `kubectl get configmap NAME -o yaml`";
        return Err(Exit::BadInput.because(format!("{}: {message}", options.file.display())));
    }
    let text = serde_saphyr::to_string(&values)?;
    if !options.output.is_data() {
        notices
            .iter()
            .for_each(|notice| terminal::note(&format!("notice: {notice}")));
    }
    let data = json!({"values": values, "notices": notices});
    options.output.print(&data, |_| {
        text.lines()
            .map(|line| terminal::safe(line) + "\n")
            .collect()
    })?;
    Ok(Exit::Fine)
}

/// An object, with its document and its JSON pointer there.
pub(super) type Object<'a> = (&'a Document, String, &'a Value);

pub(super) fn objects(documents: &[Document]) -> Vec<Object<'_>> {
    let mut objects = Vec::new();
    for document in documents {
        match document.value["items"].as_array() {
            Some(items) => objects.extend(
                items
                    .iter()
                    .enumerate()
                    .map(|(at, item)| (document, format!("/items/{at}"), item)),
            ),
            None => objects.push((document, String::new(), &document.value)),
        }
    }
    objects
}

/// Each configuration of discovery, with the JSON pointer of its keys.
fn check_all(mut objects: Vec<Object<'_>>) -> Vec<(&Document, String, Outcome)> {
    let alone = objects.len() == 1;
    objects.retain(|(.., object)| !check_adoption::is_only_adoptions(object));
    let check = |(document, pointer, object): (_, String, &Value)| {
        if let Some(discovery) = object.get("discovery") {
            return Some((document, pointer + "/discovery", check_values(discovery)));
        }
        let (pointer, data) = match object["kind"].as_str() {
            Some(kind) if kind.eq_ignore_ascii_case("ConfigMap") => {
                (pointer + "/data", texts(&object["data"]))
            }
            Some(_) => return None,
            None => (
                pointer,
                Some(texts(object)).filter(|data| !data.is_empty())?,
            ),
        };
        let format = FORMATS
            .iter()
            .find(|format| (format.recognizes)(&data))
            .or(FORMATS.last().filter(|_| alone))?;
        Some((document, pointer, (format.check)(&data)))
    };
    objects.into_iter().filter_map(check).collect()
}

/// A ConfigMap's values are text. One that was written as plain YAML means the same.
pub(super) fn texts(data: &Value) -> Labels {
    let text = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), String::from)
    };
    data.as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.clone(), text(value)))
        .collect()
}
