//! One class of the `storageClassMap`.

use super::Remark;
use super::cleaner::Cleaner;
use super::fields::{self, Field, Parsed};
use super::labels::{is_dns_name, label_key};
use super::pattern::NamePattern;
use crate::api::discovery::{DiskClass, PublishAs, VolumeMode};
use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm};

pub const KEYS: [&str; 11] = [
    "hostDir",
    "mountDir",
    "blockCleanerCommand",
    "volumeMode",
    "accessMode",
    "fsType",
    "namePattern",
    "selector",
    "publishAs",
    "allowNonEmpty",
    "plainFolders",
];
const ACCESS_MODES: [&str; 4] = [
    "ReadWriteOnce",
    "ReadWriteOncePod",
    "ReadOnlyMany",
    "ReadWriteMany",
];

pub fn read(name: &str, field: &Field, notices: &mut Vec<Remark>) -> Parsed<DiskClass> {
    if !is_dns_name(name) {
        return Err(field.remark(match fields::spelling(name, &KEYS) {
            Some(key) => format!("{key} belongs under a class's name; indent it"),
            None => "is not a StorageClass's name; use lower-case letters, digits, dashes and dots"
                .into(),
        }));
    }
    let fields = field.fields(&KEYS)?;
    // The agent sees the node's own tree, so it needs no `mountDir`.
    fields.get("mountDir").text()?;

    let class = DiskClass {
        host_dir: folder(&fields.get("hostDir"))?,
        volume_mode: match fields.get("volumeMode").choice(&["Filesystem", "Block"])? {
            Some("Block") => VolumeMode::Block,
            _ => VolumeMode::Filesystem,
        },
        access_mode: fields
            .get("accessMode")
            .choice(&ACCESS_MODES)?
            .map(String::from),
        fs_type: fields.get("fsType").text()?.map(|name| name.to_lowercase()),
        name_pattern: name_pattern(&fields.get("namePattern"), notices)?,
        block_cleaner_command: cleaner(&fields.get("blockCleanerCommand"), notices)?,
        selector: fields
            .get("selector")
            .items()?
            .iter()
            .map(term)
            .collect::<Parsed<_>>()?,
        publish_as: match fields.get("publishAs").choice(&["local", "csi"])? {
            Some("csi") => PublishAs::Csi,
            _ => PublishAs::Local,
        },
        allow_non_empty: fields.get("allowNonEmpty").flag()?,
        plain_folders: fields.get("plainFolders").flag()?,
    };
    if class.publish_as == PublishAs::Csi {
        fields.get("fsType").choice(&["ext4", "xfs"])?;
        if !class.selector.is_empty() {
            return Err(fields
                .get("selector")
                .remark("only the disk's own node can mount a csi PV; use publishAs: local"));
        }
    } else if !class.selector.is_empty() {
        notices.push(
            fields
                .get("selector")
                .remark("widens the PVs' affinity: each node that it matches must reach the disks"),
        );
    }
    Ok(class)
}

fn folder(field: &Field) -> Parsed<String> {
    let text = field.text()?.ok_or_else(|| {
        field.remark("is missing; give the folder on the node that holds the disks")
    })?;
    let parts: Vec<&str> = text
        .split('/')
        .filter(|part| !matches!(*part, "" | "."))
        .collect();
    if !text.starts_with('/')
        || parts.is_empty()
        || parts.contains(&"..")
        || text.contains(char::is_control)
    {
        return Err(field.remark(format!(
            "{text:?} must be an absolute path below /, without .."
        )));
    }
    Ok(format!("/{}", parts.join("/")))
}

fn name_pattern(field: &Field, notices: &mut Vec<Remark>) -> Parsed<Option<String>> {
    let text = field.text()?;
    NamePattern::parse(text.as_deref()).map_err(|problem| field.remark(problem))?;
    if text
        .iter()
        .flat_map(|text| text.split(','))
        .any(|part| part.trim() != part)
    {
        notices.push(field.remark(
            "a space beside a comma is part of the pattern; remove it unless the names have one",
        ));
    }
    Ok(text)
}

fn cleaner(field: &Field, notices: &mut Vec<Remark>) -> Parsed<Vec<String>> {
    let command = field.texts()?;
    if command.is_empty() && !field.is_absent() {
        return Err(field.remark("is empty; name a command, or leave it out for the quick reset"));
    }
    if let Cleaner::Command(_) =
        Cleaner::parse(&command).map_err(|problem| field.remark(problem))?
    {
        notices.push(field.remark(
            "is not built in; it runs in the agent's \
             container, which has the node's files under /host",
        ));
    }
    Ok(command)
}

fn term(field: &Field) -> Parsed<NodeSelectorTerm> {
    let fields = field.fields(&["matchExpressions", "matchFields"])?;
    let rules = |key| {
        let rules = fields
            .get(key)
            .items()?
            .iter()
            .map(requirement)
            .collect::<Parsed<Vec<_>>>()?;
        Ok((!rules.is_empty()).then_some(rules))
    };
    Ok(NodeSelectorTerm {
        match_expressions: rules("matchExpressions")?,
        match_fields: rules("matchFields")?,
    })
}

fn requirement(field: &Field) -> Parsed<NodeSelectorRequirement> {
    let fields = field.fields(&["key", "operator", "values"])?;
    let operator =
        fields
            .get("operator")
            .choice(&["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])?;
    let operator = operator.ok_or_else(|| field.remark("has no operator; add one, such as In"))?;
    let key = fields.get("key");
    let values = fields.get("values").texts()?;
    if values.is_empty() != operator.contains("Exist") {
        let need = if values.is_empty() {
            "needs"
        } else {
            "takes no"
        };
        return Err(field.remark(format!("the operator {operator} {need} values")));
    }
    Ok(NodeSelectorRequirement {
        key: label_key(&key.text()?.unwrap_or_default(), &key)?,
        operator: operator.into(),
        values: (!values.is_empty()).then_some(values),
    })
}
