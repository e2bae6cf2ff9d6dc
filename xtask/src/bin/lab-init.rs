//! The harness's background processes. Not for use by hand.

fn main() -> anyhow::Result<()> {
    xtask::lab::init::main(&std::env::args().skip(1).collect::<Vec<_>>())
}
