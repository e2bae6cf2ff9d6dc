//! Many short random histories of what people do and what goes wrong, each judged by the oracle after every round.
//!
//! | Variable | Sets |
//! |---|---|
//! | `HOLDFAST_FAULTS` | How many faults to pass |
//! | `HOLDFAST_FIRST_SEED` | The seed of the first history. Each further one has the next |
//! | `HOLDFAST_ALSO` | More acts for the mix, by name, with commas between |

mod acts;
mod campaign;
mod faults;
mod history;
mod people;
mod stage;

use acts::{ALL, Act};

/// Holdfast does not survive these yet.
const NOT_YET: &[&str] = &[
    "retain-released",
    "rebind-unmounted",
    "restore-unmounted",
    "destroy-node",
    "destroy-disk",
    "carry-disk",
    "restore-api",
];

#[test]
fn no_write_is_lost_in_random_histories() {
    let also = std::env::var("HOLDFAST_ALSO").unwrap_or_default();
    let is_mixed_in =
        |act: &&Act| !NOT_YET.contains(&act.name) || also.split(',').any(|name| name == act.name);
    let mix: Vec<&Act> = ALL.iter().filter(is_mixed_in).collect();
    campaign::run(&mix);
}
