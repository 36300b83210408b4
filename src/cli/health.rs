//! `outrigger health`, for images that have no `curl`.

use std::process::ExitCode;
use std::time::Duration;

use http_body_util::Full;

use super::{Exit, Stop, direct};
use crate::config::{self, Sources};

const TIMEOUT: Duration = Duration::from_secs(3);

pub async fn run(sources: &Sources) -> Exit {
    let url = crate::server::local_url(config::listen_address(sources)?);
    let request = http::Request::get(format!("{url}/readyz")).body(Full::default()).map_err(Stop::failed)?;
    match tokio::time::timeout(TIMEOUT, direct::upstream_at(&url)?.send(request)).await {
        Ok(Ok(response)) if response.status().is_success() => Ok(ExitCode::SUCCESS),
        Ok(Ok(response)) => Err(Stop::Failed(format!("{url}/readyz answered {}", response.status()))),
        Err(_) => Err(Stop::Failed(format!(
            "{url} gave no answer within {TIMEOUT:?}\nhint: if the gateway's log says that connections wait, raise its hard `ulimit -n`"
        ))),
        Ok(Err(_)) => Err(Stop::Failed(format!(
            "nothing answers at {url}\nhint: pass the `--listen` or `--config` that the gateway runs with"
        ))),
    }
}
