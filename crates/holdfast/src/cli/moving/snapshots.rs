//! The snapshots that go along in a drain: shows, orders and follows their moves.

use super::failed;
use crate::cli::table::Table;
use crate::cli::terminal::Palette;
use crate::cli::{Exit, terminal};
use crate::cluster::Cluster;
use holdfast_plan::base::object::{Key, Kind};
use holdfast_plan::base::{names, quantity};
use holdfast_plan::engine::Step;
use holdfast_plan::model::{View, Volume};
use holdfast_plan::planners::copies::evacuation::Departure;
use holdfast_plan::rules::copies::trouble_with;
use holdfast_plan::rules::snapshots::is_leaving;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(500);
/// How long the API server may be away, or the controller leave an order untouched, before the command gives up.
const PATIENCE: Duration = Duration::from_secs(60);
/// How often a log gets a line of progress.
const LOG_EVERY: Duration = Duration::from_secs(10);

pub fn table(departures: &[Departure], palette: Palette) -> String {
    let mut table = Table::new(&["NAMESPACE", "SNAPSHOT", "SIZE", "FROM", "TO"]);
    for one in departures {
        let size = quantity::human(one.size_bytes);
        let cells = [
            &one.snapshot.namespace,
            &one.snapshot.name,
            &size,
            &one.from,
            &one.to,
        ];
        table.row(cells.into_iter().map(Into::into).collect());
    }
    table.render(palette)
}

pub fn as_data(one: &Departure) -> Value {
    json!({
        "namespace": one.snapshot.namespace,
        "name": one.snapshot.name,
        "handle": one.handle,
        "sizeBytes": one.size_bytes,
        "from": one.from,
        "to": one.to,
    })
}

/// Gives those that are on their way. One that cannot be ordered is told of, and holds up nothing else.
pub async fn order<'a>(cluster: &Cluster, departures: &'a [Departure]) -> Vec<&'a Departure> {
    let mut ordered = Vec::new();
    for one in departures {
        let step = one.order.clone().map(Step::from).unwrap_or_default();
        match cluster.apply(&step, &mut |_, _| {}).await {
            Ok(()) => ordered.push(one),
            Err(error) => {
                let error = anyhow::Error::from(error);
                terminal::note(&format!("Not moved: snapshot {}: {error:#}", one.snapshot));
            }
        }
    }
    ordered
}

enum State {
    Unbegun,
    Underway(String),
    Moved,
    Stays(String),
}

/// Waits for each in turn, though they are copied side by side.
pub async fn follow(
    cluster: &Cluster,
    departures: &[&Departure],
    deadline: Option<Instant>,
) -> anyhow::Result<Exit> {
    let mut exit = Exit::Fine;
    for one in departures {
        match wait_for(cluster, one, deadline).await? {
            Ok(()) => terminal::note(&format!("snapshot {}: moved to {}", one.snapshot, one.to)),
            Err(why) => {
                terminal::note(&format!("Not moved: snapshot {}: {why}", one.snapshot));
                exit = Exit::Failed;
            }
        }
    }
    Ok(exit)
}

/// The inner error says why the snapshot stays.
async fn wait_for(
    cluster: &Cluster,
    one: &Departure,
    deadline: Option<Instant>,
) -> anyhow::Result<Result<(), String>> {
    let mut heard = Instant::now();
    let mut logged = None::<Instant>;
    loop {
        match look(cluster, one).await {
            Ok(State::Moved) => return Ok(Ok(())),
            Ok(State::Stays(why)) => return Ok(Err(why)),
            Ok(State::Underway(state)) => {
                heard = Instant::now();
                if logged.is_none_or(|at| at.elapsed() >= LOG_EVERY) {
                    terminal::note(&format!("snapshot {}: {state}", one.snapshot));
                    logged = Some(heard);
                }
            }
            Ok(State::Unbegun) if heard.elapsed() > PATIENCE => {
                let why = "the controller has not begun; check that it runs, and is as new as this plugin";
                return Ok(Err(why.into()));
            }
            Err(error) if heard.elapsed() > PATIENCE => return Err(error),
            Ok(State::Unbegun) | Err(_) => {}
        }
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            let why = "stopped waiting; the snapshots go on moving, and the same command follows them again";
            return Err(Exit::TimedOut.because(why));
        }
        tokio::time::sleep(POLL).await;
    }
}

async fn look(cluster: &Cluster, one: &Departure) -> anyhow::Result<State> {
    let old = volume(cluster, &one.volume).await?;
    let new = volume(cluster, &one.target).await?;
    // It has moved, or someone has deleted it. Either way the node holds nothing of it that is wanted.
    let Some(old) = old.filter(|old| !old.spec.is_superseded()) else {
        return Ok(State::Moved);
    };
    if !is_leaving(&old) {
        let why = old.annotation(names::MOVE_FAILED);
        return Ok(State::Stays(why.unwrap_or("its move was cancelled").into()));
    }
    Ok(new.map_or(State::Unbegun, |new| State::Underway(describe(&new))))
}

fn describe(new: &Volume) -> String {
    if new.spec.is_existing() {
        return "copied; the old copy stays until no restore reads it".into();
    }
    if let Some(why) = trouble_with(new) {
        return format!("waiting: {why}");
    }
    let progress = new.reception().map(|it| it.progress).unwrap_or_default();
    format!("copying{}", super::follow::figures(&progress))
}

async fn volume(cluster: &Cluster, id: &str) -> anyhow::Result<Option<Volume>> {
    let json = cluster
        .get(Kind::NodeVolume, &Key::global(id))
        .await
        .map_err(|error| failed("following a snapshot's move, which goes on", error))?;
    Ok(json.as_deref().map(Volume::parse).transpose()?)
}
