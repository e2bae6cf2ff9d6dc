//! `why`: the chain from a pod to its disk, with the broken link marked.

use super::connection::{Connection, claim_name, is_name};
use super::observer::{FOR_CLAIMS, Observer, Subject};
use super::output::Output;
use super::table::{Cell, Table};
use super::terminal::{self, Palette, Tone, safe};
use super::{Exit, verdict};
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::base::text::some_of;
use holdfast_plan::diagnosis::chain::{Chain, Mark};
use holdfast_plan::diagnosis::{Judge, Judgement, State};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug)]
enum Target {
    Claim(String),
    Pod(String),
}

fn target(text: &str) -> Result<Target, &'static str> {
    match text.split_once('/') {
        Some(("pod" | "pods" | "po", name)) if is_name(name) => Ok(Target::Pod(name.into())),
        _ => claim_name(text)
            .map(Target::Claim)
            .map_err(|_| "write a claim's name or pod/NAME, and give the namespace with -n"),
    }
}

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The claim, or the pod whose claims to explain
    #[arg(value_name = "CLAIM|pod/NAME", value_parser = target)]
    target: Target,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(options: Options) -> anyhow::Result<Exit> {
    let client = options.connection.connect().await?;
    let namespace = client.default_namespace().to_string();
    let facts = Observer::read(
        client.into(),
        &Subject::claims(Some(&namespace), None),
        &[FOR_CLAIMS, &[Kind::StoredBackup, Kind::NodeInventory]].concat(),
    )
    .await?
    .into_facts();
    let judge = Judge::new(&facts, jiff::Timestamp::now());
    let chains = match &options.target {
        Target::Claim(name) => vec![judge.chain(&Key::new(&namespace, name), None)],
        Target::Pod(_) if !facts.sees(Kind::Pod) => {
            return Err(Exit::NoAccess.because(format!(
                "you may not list pods in namespace {namespace}; name a claim instead"
            )));
        }
        Target::Pod(name) => {
            let missing =
                || Exit::Failed.because(format!("there is no pod {name} in namespace {namespace}"));
            let pod = facts
                .pods
                .get(&Key::new(&namespace, name))
                .ok_or_else(missing)?;
            let claims: BTreeSet<Key> = pod
                .uses
                .iter()
                .map(|used| Key::new(&namespace, &used.claim))
                .collect();
            if claims.is_empty() {
                terminal::note(&format!("Pod {name} uses no claims."));
            }
            claims
                .iter()
                .map(|claim| judge.chain(claim, Some(pod)))
                .collect()
        }
    };
    let mut warnings = BTreeSet::from_iter(facts.unchecked());
    for chain in &chains {
        warnings.extend(chain.judgement.warnings.iter().map(Judgement::advice));
    }
    for warning in warnings {
        terminal::note(&format!("warning: {warning}"));
    }

    let items: Value = chains.iter().map(item).collect();
    options.output.print(&json!({"items": items}), |palette| {
        let texts: Vec<String> = chains
            .iter()
            .map(|chain| text(chain, palette, options.output.is_wide()))
            .collect();
        texts.join("\n")
    })?;
    let is_blocked = chains
        .iter()
        .any(|chain| chain.judgement.state() == State::Blocked);
    Ok(if is_blocked { Exit::Failed } else { Exit::Fine })
}

fn item(chain: &Chain) -> Value {
    let mut item = verdict::item(&chain.claim, &chain.judgement);
    item["chain"] = json!(chain.links);
    item["nodes"] = json!(chain.nodes);
    item
}

pub fn text(chain: &Chain, palette: Palette, every_node: bool) -> String {
    let judgement = &chain.judgement;
    let state = chain.judgement.state();
    let verdict = palette.paint(
        verdict::tone(state),
        &format!("{state:?} ({:?})", judgement.reason),
    );
    let mut text = format!(
        "{} is {verdict}\n{}\n\n",
        safe(&chain.claim.to_string()),
        safe(&judgement.message)
    );
    text += &link_table(chain).render(palette);
    if !chain.nodes.is_empty() {
        text += &format!("\n{}", node_table(chain, every_node).render(palette));
    }
    if !judgement.remedy.is_empty() {
        text += &format!("\nRemedy: {}\n", safe(&judgement.remedy));
    }
    text
}

fn link_table(chain: &Chain) -> Table {
    let mut table = Table::new(&["LINK", "NAME", "STATUS", "DETAIL"]);
    for link in &chain.links {
        let status = match link.status {
            Mark::Ok => Cell(Tone::Good, "ok".into()),
            Mark::Waiting => Cell(Tone::Warning, "waiting".into()),
            Mark::Broken => Cell(Tone::Bad, "BROKEN".into()),
            Mark::Unchecked => Cell(Tone::Faint, "unchecked".into()),
        };
        table.row(vec![
            format!("{:?}", link.part).to_lowercase().into(),
            (&link.name).into(),
            status,
            (&link.detail).into(),
        ]);
    }
    table
}

/// Nodes with the same obstacle share a row, unless `every_node` is to have its own.
fn node_table(chain: &Chain, every_node: bool) -> Table {
    let mut groups: BTreeMap<(&str, Option<&str>), Vec<&str>> = BTreeMap::new();
    for node in &chain.nodes {
        let own_row = if every_node { &node.name } else { "" };
        let group = groups.entry((own_row, node.obstacle.as_deref()));
        group.or_default().push(&node.name);
    }
    let mut rows: Vec<_> = groups
        .into_iter()
        .map(|((_, obstacle), names)| (names, obstacle))
        .collect();
    rows.sort();

    let mut table = Table::new(&["NODE", "OBSTACLE"]);
    for (names, obstacle) in rows {
        let obstacle = obstacle.unwrap_or("none from storage, selectors or taints");
        table.row(vec![some_of(&names).into(), obstacle.into()]);
    }
    table
}
