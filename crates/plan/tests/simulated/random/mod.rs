//! Many short random histories of what people do and what goes wrong, each judged by the oracle after every round.
//!
//! | Variable | Sets |
//! |---|---|
//! | `HOLDFAST_FAULTS` | How many faults to pass |
//! | `HOLDFAST_FIRST_SEED` | The seed of the first history. Each further one has the next |

mod acts;
mod campaign;
mod drains;
mod faults;
mod history;
mod people;
mod stage;

#[test]
fn no_write_is_lost_in_random_histories() {
    campaign::run(acts::ALL);
}
