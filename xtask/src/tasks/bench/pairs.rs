//! Measuring something beside its floor, and saying how it went.

use anyhow::Result;
use std::sync::atomic::{AtomicUsize, Ordering};

const CLIENTS: usize = 16;

pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.into_iter().collect();
    figures.sort_by(f64::total_cmp);
    if figures.is_empty() {
        return f64::NAN;
    }
    let lower = figures[(figures.len() - 1) / 2];
    let upper = figures[figures.len() / 2];
    f64::midpoint(lower, upper)
}

pub fn heading(floor: &str, subject: &str) {
    println!("| | {floor} | {subject} | Ratio | Each pair |\n|---|---|---|---|---|");
}

/// Runs the floor (`true`) and the subject in turns, each going first in every other pair, and prints a table's row.
pub fn compare(
    what: &str,
    unit: &str,
    pairs: u16,
    mut measure: impl FnMut(bool) -> Result<f64>,
) -> Result<()> {
    let mut results = Vec::new();
    for floor_first in (0..pairs).map(|pair| pair % 2 == 0) {
        let first = measure(floor_first)?;
        let second = measure(!floor_first)?;
        results.push(if floor_first {
            (first, second)
        } else {
            (second, first)
        });
    }
    let ratios: Vec<_> = results
        .iter()
        .map(|(floor, subject)| subject / floor)
        .collect();
    let each: Vec<_> = ratios.iter().map(|ratio| format!("{ratio:.2}")).collect();
    let floor = median(results.iter().map(|pair| pair.0));
    let subject = median(results.iter().map(|pair| pair.1));
    println!(
        "| {what} | {floor:.1} {unit} | {subject:.1} {unit} | {:.2} | {} |",
        median(ratios),
        each.join(", ")
    );
    Ok(())
}

/// Does the work for each number below `count`, sixteen at a time.
pub fn at_once(count: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let next = AtomicUsize::new(0);
    let client = || -> Result<()> {
        loop {
            let number = next.fetch_add(1, Ordering::Relaxed);
            if number >= count {
                return Ok(());
            }
            work(number)?;
        }
    };
    std::thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(client)).collect();
        clients.into_iter().try_for_each(|client| {
            client
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_median_of_an_even_count_is_between_the_middle_two() {
        assert_eq!(super::median([9.0, 1.0, 2.0]), 2.0);
        assert_eq!(super::median([9.0, 1.0, 2.0, 4.0]), 3.0);
    }
}
