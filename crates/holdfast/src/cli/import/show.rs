//! An import's plan, for people or for programs.

use crate::cli::output::Output;
use crate::cli::table::Table;
use crate::cli::terminal::{self, Palette};
use holdfast_plan::base::quantity;
use holdfast_plan::model::View;
use holdfast_plan::rules::import::Sharing;
use holdfast_plan::rules::import::owners::Owner;
use holdfast_plan::rules::import::preflight::Plan;
use serde_json::json;

/// It is data if that is all there will be, and otherwise text beside the data to come.
pub fn plan(plan: &Plan, owners: &[Owner], output: Output, is_dry_run: bool) -> anyhow::Result<()> {
    let pods: Vec<&str> = plan.pods.iter().map(|pod| pod.name()).collect();
    let text = |palette| describe(plan, &pods, owners, palette);
    if output.is_data() && !is_dry_run {
        text(Palette::default()).lines().for_each(terminal::note);
    } else {
        let import = &plan.import;
        let data = json!({
            "namespace": import.claim.namespace,
            "claim": import.claim.name,
            "sizeBytes": plan.spec.size_bytes,
            "oldClass": plan.claim.class,
            "oldPersistentVolume": import.old_pv,
            "class": plan.spec.storage_class,
            "to": plan.spec.node,
            "workload": import.workload,
            "pods": pods,
            "copiesWhileRunning": import.sharing != Sharing::OnePod,
            "owners": owners,
            "warnings": plan.warnings,
        });
        output.print(&data, text)?;
    }
    for warning in &plan.warnings {
        terminal::note(&format!("Warning for {}: {warning}", plan.claim.key()));
    }
    Ok(())
}

fn describe(plan: &Plan, pods: &[&str], owners: &[Owner], palette: Palette) -> String {
    let import = &plan.import;
    let class = plan.spec.storage_class.clone().unwrap_or_default();
    let mut table = Table::new(&[
        "NAMESPACE",
        "CLAIM",
        "SIZE",
        "OLD PV",
        "CLASS",
        "TO",
        "WORKLOAD",
        "RESTARTS",
    ]);
    let cells = [
        &import.claim.namespace,
        &import.claim.name,
        &quantity::human(plan.spec.size_bytes),
        &import.old_pv,
        &class,
        &plan.spec.node,
        &import.workload,
        &pods.join(","),
    ];
    table.row(cells.into_iter().map(Into::into).collect());
    let mut lines = Vec::new();
    for Owner { kind, name, change } in owners {
        lines.push(format!("  {kind} {name}: {change}."));
    }
    if lines.is_empty() {
        lines.push(format!(
            "  The claim's own manifest: set storageClassName: {class}."
        ));
    }
    let lines: Vec<String> = lines.iter().map(|line| terminal::safe(line)).collect();
    format!(
        "{}\nTo change afterwards:\n{}\n",
        table.render(palette),
        lines.join("\n")
    )
}
