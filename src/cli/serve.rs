//! `outrigger` with no command.

use std::process::ExitCode;

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::terminal::{BOLD, paint, tell};
use super::{Exit, Stop};
use crate::config::{self, Sources};
use crate::server::Server;
use crate::telemetry::log;

pub async fn run(sources: Sources) -> Exit {
    let config = config::load(&sources)?;
    let signals = StopSignals::listen()?;
    let server = Server::start(config).await.map_err(Stop::failed)?;
    server.reload_on_change(sources).map_err(Stop::failed)?;
    greet(&server);
    signals.serve(server).await
}

pub struct StopSignals([Signal; 2]);

impl StopSignals {
    pub fn listen() -> Result<Self, Stop> {
        let listen = |kind| signal(kind).map_err(Stop::failed);
        Ok(Self([listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?]))
    }

    /// Serves until the first signal, and then drains until the second.
    pub async fn serve(mut self, server: Server) -> Exit {
        self.next().await;
        tracing::info!("shutting down once the calls under way have finished; signal again to cut them");
        server.shut_down(self.next()).await;
        Ok(ExitCode::SUCCESS)
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

pub fn greet(server: &Server) {
    let (url, stack) = (server.url(), server.gateway.stack.load());
    let upstreams: Vec<_> = stack.config.upstreams.iter().map(|upstream| upstream.url.to_string()).collect();
    let (version, upstreams, base_url) = (env!("CARGO_PKG_VERSION"), upstreams.join(", "), format!("{url}/v1"));
    if log::format() == log::Format::Json {
        return tracing::info!(version, listen = %server.address, base_url, upstreams, "listening");
    }
    log::flush();
    tell(&format!(
        "Outrigger {version} is listening on {}, in front of {upstreams}\n\n\
         Change one line in your app:\n\n    {}\n\n\
         Anthropic's SDKs take it without the /v1. The console is at {url}/console\n",
        server.address,
        paint(BOLD, &format!("base_url=\"{base_url}\"")),
    ));
}
