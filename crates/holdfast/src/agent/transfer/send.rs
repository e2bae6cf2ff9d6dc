//! Makes a volume as still as a receiver demands, sends it, and vouches for the result only if it held.

use super::engine::{refusal, was_put_off};
use super::point_in_time;
use super::source::{Pass, Sources};
use holdfast_copy::{Control, Demand, Request, Result, Sender};

pub fn serve(
    sources: &Sources,
    id: &str,
    target: &str,
    mut sender: Sender,
    request: Request,
    control: &Control,
) {
    let mut pass = Pass {
        sources,
        id,
        target,
        sender: &mut sender,
        control,
    };
    let outcome = run(&mut pass, request);
    if !was_put_off(&outcome) {
        sources.operations.count("send", &outcome);
    }
    sender.finish(outcome);
}

/// True if the copy is exact.
fn run(pass: &mut Pass, request: Request) -> Result<bool> {
    let is_for_standby = pass.is_for_standby();
    if is_for_standby {
        pass.sources.standby_links.hear(pass.id);
    }
    let pools = &pass.sources.pools;
    pools.check_responsive(pass.id).map_err(refusal)?;
    if is_for_standby {
        pass.check_worth_following()?;
    }
    let is_exact = match request.demand {
        Demand::Draft => {
            pass.send_live()?;
            false
        }
        Demand::Final => {
            pass.send_quiesced()?;
            true
        }
        Demand::Consistent | Demand::BestEffort => point_in_time::send(pass, request)?,
    };
    // Opening it again shows that no erase began meanwhile, and that the pool is still the same.
    pass.sources.open(pass.id)?;
    if is_for_standby {
        pass.check_worth_following()?;
    }
    Ok(is_exact)
}
