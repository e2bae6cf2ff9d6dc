//! Lets an agent read one backup into a volume, for as long as that takes. The agent reports the progress itself.

use super::chores;
use super::desk::{call, on_thread};
use super::store::Opened;
use super::target::Keeper;
use holdfast_backup::{Error, Result, session};
use holdfast_copy::tls::Key;
use holdfast_plan::model::World;
use holdfast_plan::rules::backup::work::{RestoreOrder, ask_for_reading};
use std::sync::{Arc, Weak};
use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_secs(1);

pub async fn run(keeper: &Keeper<'_>, opened: &Arc<Opened>, order: &RestoreOrder) -> Result<()> {
    let desk = keeper.desk;
    let wanted = Arc::new(());
    let filling = {
        let opened = opened.clone();
        let order = order.clone();
        let key = desk.key.clone();
        let wanted = Arc::downgrade(&wanted);
        on_thread(move || fill(&opened, &order, &key, &wanted))
    };
    let is_ordered = |world: &World| {
        let volume = world.volumes.named(&order.volume);
        volume.is_some_and(|it| {
            it.spec.node == order.node && it.spec.restoring() == Some(&order.source)
        })
    };
    let withdrawn = async move {
        while desk.read(is_ordered).await {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        drop(wanted);
    };
    let mut filling = std::pin::pin!(filling);
    let outcome = tokio::select! {
        outcome = &mut filling => outcome,
        () = withdrawn => filling.await,
    };
    // One agent's word does not condemn a backup.
    if outcome.as_ref().is_err_and(Error::is_damage) {
        desk.report(|world| ask_for_reading(world, &order.source.stored, &order.volume))
            .await;
    }
    outcome
}

fn fill(opened: &Opened, order: &RestoreOrder, key: &Key, wanted: &Weak<()>) -> Result<()> {
    opened.check()?;
    let repository = opened.target.repository(&order.source.repository)?;
    let id = chores::snapshot_id(&order.source.snapshot)?;
    let tree = repository.snapshot(id)?.tree;
    let link = call(&order.node, &order.agent, key)?;
    let mut watch = |_: &session::Progress| wanted.strong_count() > 0;
    session::restore(
        link,
        &order.volume,
        id,
        &repository,
        tree,
        order.most_bytes,
        &mut watch,
    )
}
