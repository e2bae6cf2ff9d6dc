//! The agent.

#[derive(Debug, clap::Args)]
pub struct Options {}

pub async fn run(_options: Options) -> anyhow::Result<()> {
    anyhow::bail!("the agent is not built yet")
}
