//! Knows the kernels whose `block_bio_queue` tracepoint leaves out the writes that a cgroup's I/O limit held back.
//!
//! The fault came with 5.18, and "block: Fix io statistics for cgroup in throttle path" ended it in 6.1.16 and 6.2.3.

use std::io;

pub fn check() -> io::Result<()> {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    if reports_every_write(&release, &system.version().to_string_lossy()) {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "Linux {release} may not report writes that were throttled"
    )))
}

fn numbers(text: &str) -> Option<[u32; 3]> {
    let mut parts = text.split(|c: char| !c.is_ascii_digit());
    let mut next = || parts.next()?.parse().ok();
    Some([next()?, next()?, next()?])
}

fn reports_every_write(release: &str, version: &str) -> bool {
    // Debian's release always ends in 0, and its version names the true one.
    let debian = version.split_once("Debian ").and_then(|it| numbers(it.1));
    match debian.or_else(|| numbers(release)) {
        Some([5, minor, _]) => (15..18).contains(&minor),
        Some([6, 1, patch]) => patch >= 16,
        Some([6, 2, patch]) => patch >= 3,
        Some(newer) => newer >= [6, 3, 0],
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_kernels_known_to_lack_the_fault_pass() {
        for (release, version, is_sound) in [
            ("5.15.0-119-generic", "#129-Ubuntu SMP", true),
            ("6.1.0-25-amd64", "#1 SMP Debian 6.1.106-3 (2024)", true),
            ("6.1.16", "", true),
            ("6.12.0", "", true),
            ("7.0.1", "", true),
            // Its block layer is taken from later kernels, which its number does not show.
            ("5.14.0-284.el9.x86_64", "", false),
            ("5.19.0", "", false),
            ("6.0.19", "", false),
            ("6.1.15", "", false),
            ("6.2.0-39-generic", "", false),
            ("", "", false),
        ] {
            assert_eq!(reports_every_write(release, version), is_sound, "{release}");
        }
    }
}
