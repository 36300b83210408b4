//! `outrigger run`.

use std::ffi::OsString;
use std::fmt::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};

use rustix::process::{Pid, Signal, getpgrp, kill_process};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::terminal::{BOLD, paint, printable, tell, tell_error};
use super::{Exit, Stop};
use crate::config::{self, Sources};
use crate::server::Server;
use crate::telemetry::{Finished, Metrics, Step};

const EXAMPLES: &str = "\
Examples:
  outrigger run -- python agent.py
  outrigger run --upstream https://relay.example/v1 -- npm start
  outrigger run --upstream https://api.deepseek.com --model deepseek-chat -- claude";
const PASSED_ON: [Signal; 6] = [Signal::INT, Signal::QUIT, Signal::TERM, Signal::HUP, Signal::USR1, Signal::USR2];

/// Run a program through the gateway, unchanged, and end with a summary
///
/// The program gets OPENAI_BASE_URL and ANTHROPIC_BASE_URL; their old values become the upstreams unless one is
/// configured.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Send every conversation to this model, whatever name it asks for [env: OUTRIGGER_MODEL]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub async fn run(arguments: Arguments, mut sources: Sources) -> Exit {
    sources.wraps_program = true;
    sources.listen.get_or_insert_with(|| "127.0.0.1:0".into());
    sources.model = arguments.model.or(sources.model);
    let config = config::load(&sources)?;
    let server = Server::start(config.clone()).await.map_err(Stop::failed)?;
    let mut signals = catch_signals()?;
    let (program, rest) =
        arguments.command.split_first().ok_or_else(|| Stop::Misused("name a program to run".into()))?;
    let agent = super::agents::setup(&arguments.command, &server.url(), &config, &sources).map_err(Stop::Misused)?;
    let variables = environment(&server.url(), &sources).into_iter().chain(agent.variables);
    let child = Command::new(program).args(agent.arguments).args(rest).envs(variables).spawn();
    let code = match child {
        Ok(child) => exit_code(wait(child, &mut signals).await.map_err(Stop::failed)?),
        Err(error) => {
            server.shut_down(async {}).await;
            tell_error(&format!("cannot run `{}`: {error}", program.display()));
            // The exit codes that a shell would use.
            return Ok(ExitCode::from(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    let telemetry = server.gateway.shared.telemetry.clone();
    server.shut_down(async { _ = signals.recv().await }).await;
    let recent = telemetry.history.recent(crate::store::Log::Failed, usize::MAX, |_| true);
    tell(&(summary(&telemetry.metrics, code) + &recent.iter().find_map(explain_failure).unwrap_or_default()));
    Ok(ExitCode::from(code))
}

fn environment(url: &str, sources: &Sources) -> Vec<(&'static str, String)> {
    let mut variables = vec![("OPENAI_BASE_URL", format!("{url}/v1")), ("ANTHROPIC_BASE_URL", url.to_owned())];
    // LangChain and LlamaIndex prefer this older name.
    variables.push(("OPENAI_API_BASE", format!("{url}/v1")));
    for (name, other) in [("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")] {
        variables.push(match sources.variable(name).or(sources.variable(other)) {
            Some("*") => (name, "*".into()),
            Some(hosts) => (name, format!("{hosts},127.0.0.1,localhost")),
            None => (name, "127.0.0.1,localhost".into()),
        });
    }
    variables
}

fn catch_signals() -> Result<UnboundedReceiver<Signal>, Stop> {
    let (sender, received) = unbounded_channel();
    for kind in PASSED_ON {
        let (mut stream, sender) = (signal(SignalKind::from_raw(kind.as_raw())).map_err(Stop::failed)?, sender.clone());
        tokio::spawn(async move { while stream.recv().await.is_some() && sender.send(kind).is_ok() {} });
    }
    Ok(received)
}

async fn wait(mut child: Child, signals: &mut UnboundedReceiver<Signal>) -> std::io::Result<ExitStatus> {
    let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    loop {
        tokio::select! {
            status = child.wait() => return status,
            Some(signal) = signals.recv() => {
                // The terminal has sent Ctrl-C to the program too, and a second would cut its clean-up short.
                let has_it_already = [Signal::INT, Signal::QUIT].contains(&signal) && is_in_foreground();
                if let Some(pid) = pid.filter(|_| !has_it_already) {
                    let _ = kill_process(pid, signal);
                }
            }
        }
    }
}

fn is_in_foreground() -> bool {
    std::fs::File::open("/dev/tty").is_ok_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(getpgrp()))
}

fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

/// Explains a failed request, since the program may blame the model that it asked for, or print nothing.
fn explain_failure(request: &Finished) -> Option<String> {
    let error = request.error.filter(|_| (400..499).contains(&request.status) || request.status >= 500)?;
    let sent_model = request.steps.iter().rev().find_map(|(_, step)| match step {
        Step::Attempt { model, .. } => model.as_deref(),
        _ => None,
    });
    let model = sent_model.map(|model| format!(" for `{}`", printable(model))).unwrap_or_default();
    let hint = match error {
        "bad_key" => "\nhint: set `OUTRIGGER_UPSTREAM_KEY` to the upstream's key",
        "model_not_found" => "\nhint: `outrigger check --model NAME` looks for it in the upstream's list",
        _ => "",
    };
    Some(format!("\n  The last failure was {} {error}{model}{hint}", request.status))
}

fn summary(metrics: &Metrics, exit_code: u8) -> String {
    let (totals, title) = (metrics.totals(), paint(BOLD, "Outrigger:"));
    // A code from 128 up stands for a signal.
    if totals.requests == 0 && (1..128).contains(&exit_code) {
        return format!(
            "\n{title} the program failed, and no call came through the gateway.\n\
             hint: an SDK needs some key even where the gateway holds the real one, and must read `OPENAI_BASE_URL` \
             or `ANTHROPIC_BASE_URL` rather than set its own `base_url`"
        );
    }
    if totals.requests == 0 {
        return format!(
            "\n{title} no call came through the gateway. The program probably sets its own `base_url`.\n\
             hint: remove that, or have it read `OPENAI_BASE_URL` (`ANTHROPIC_BASE_URL` for Anthropic's SDKs), and \
             pass the old value as `--upstream URL`"
        );
    }
    let count = |number: u64, one: &str, many: &str| format!("{number} {}", if number == 1 { one } else { many });
    let mut text = format!(
        "\n{title} {}, {} failed, {}, {:.1} s in the queue, {} saved",
        count(totals.requests, "call", "calls"),
        totals.errors + totals.streams_cut,
        count(totals.retries, "retry", "retries"),
        totals.queue_wait_seconds,
        count(totals.tokens_saved, "token", "tokens"),
    );
    let others = [
        (totals.replays, "replay", "replays"),
        (totals.fallbacks, "fallback", "fallbacks"),
        (totals.tool_calls_fixed, "tool call fixed", "tool calls fixed"),
    ];
    for (number, one, many) in others.into_iter().filter(|(number, ..)| *number > 0) {
        let _ = write!(text, ", {}", count(number, one, many));
    }
    let models = metrics.spent_by_model();
    let width = models.keys().map(|model| model.chars().count()).max().unwrap_or(0);
    for (model, spent) in models {
        let cost = spent.usd.map_or("price unknown".into(), |usd| format!("${usd:.*}", if usd < 0.01 { 6 } else { 4 }));
        let _ = write!(
            text,
            "\n  {:width$}  {:>9} in  {:>8} out  {cost}",
            printable(&model),
            spent.input_tokens,
            spent.output_tokens
        );
    }
    text
}
