//! `outrigger demo`.

use super::serve::{StopSignals, greet};
use super::terminal::{BOLD_YELLOW, paint, tell};
use super::{Exit, Stop};
use crate::config::{self, Config, Sources};
use crate::server::Server;
use crate::simulator;

/// The demo's configuration. Its store is in memory, so that nothing simulated reaches the user's ledger.
const SETTINGS: &str = include_str!("demo.toml");

pub async fn run(sources: &Sources) -> Exit {
    let signals = StopSignals::listen()?;
    let provider = simulator::start().await.map_err(Stop::failed)?;
    let listen = sources.listen.clone().or_else(|| sources.variable("OUTRIGGER_LISTEN").map(str::to_owned));
    let mut config = config::from_text(SETTINGS, listen, Some(format!("http://{provider}/v1")))?;
    config.server.admin_key = sources.parsed_variable("OUTRIGGER_ADMIN_KEY")?;
    let server = Server::start(Config { simulated: true, ..config }).await.map_err(Stop::failed)?;
    greet(&server);
    tell(&format!(
        "{} It throttles, fails, overflows and botches tool calls on purpose, and answers any model name.\n\
         A few agents are sending it traffic. Nothing is billed or stored. Stop with Ctrl-C.",
        paint(BOLD_YELLOW, "The provider is simulated."),
    ));
    tokio::spawn(simulator::send_traffic(server.url()));
    signals.serve(server).await
}
