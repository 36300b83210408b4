//! The command line. Each command has a file of its own.

mod agents;
mod bench;
mod check;
mod demo;
mod direct;
mod fit;
mod health;
mod help;
#[cfg(test)]
mod reference;
mod requests;
mod run;
mod serve;
mod terminal;
mod usage;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::config::{ConfigError, Sources};
use crate::telemetry::{log, spans};

const EXAMPLES: &str = "\
Examples:
  outrigger                                      Serve in front of OpenAI and Anthropic
  outrigger --upstream https://relay.example/v1  Serve in front of any compatible API
  outrigger --config config/openai.toml          Serve with a configuration file
  outrigger run -- python agent.py               Protect one program, unchanged
  outrigger demo                                 See it work, with no key";

/// An LLM gateway sidecar: point your SDK's base_url at it.
///
/// With no command it serves. It waits out rate limits, retries failures, fits conversations that are too long, repairs
/// tool calls, never pays twice for one request, and shows what each agent costs.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES, mut_subcommands = help::tailor)]
struct Cli {
    #[command(flatten)]
    serving: Serving,
    #[command(subcommand)]
    command: Option<Command>,
}

/// Accepted before or after a command.
#[derive(Args)]
#[command(next_help_heading = "Serving")]
struct Serving {
    /// The configuration file [env: OUTRIGGER_CONFIG] [default: ./outrigger.toml, if there is one]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The address to listen on [env: OUTRIGGER_LISTEN] [default: 127.0.0.1:8484]
    #[arg(long, global = true, value_name = "ADDR")]
    listen: Option<String>,
    /// The base_url that your app had before [env: OUTRIGGER_UPSTREAM] [default: OpenAI and Anthropic]
    #[arg(long, global = true, value_name = "URL")]
    upstream: Option<String>,
    /// Send every conversation to this model, whatever name it asks for [env: OUTRIGGER_MODEL]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Where keyed replies, the ledger, documents and history are kept [env: OUTRIGGER_DATA_DIR] [default: ~/.local/share/outrigger]
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The form of the log on standard error
    #[arg(
        long,
        global = true,
        env = "OUTRIGGER_LOG_FORMAT",
        default_value = "text",
        ignore_case = true,
        value_name = "FORMAT"
    )]
    log_format: log::Format,
    /// The least severe lines to log [default: info when serving, error under a command]
    #[arg(long, global = true, env = "OUTRIGGER_LOG_LEVEL", ignore_case = true, value_name = "LEVEL")]
    log_level: Option<log::Level>,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Arguments),
    Check(check::Arguments),
    /// Serve in front of a simulated provider, with traffic to watch; needs no key or network
    #[command(after_help = "Examples:\n  outrigger demo\n  outrigger demo --listen 127.0.0.1:9000")]
    Demo,
    Fit(fit::Arguments),
    Usage(usage::Arguments),
    Requests(requests::Arguments),
    Bench(bench::Arguments),
    /// Exit 0 if the gateway at --listen is accepting work, for health checks
    #[command(after_help = "Examples:\n  outrigger health\n  outrigger health --listen 127.0.0.1:9000")]
    Health,
    /// Print a shell's completion script
    #[command(after_help = "Examples:\n  source <(outrigger completions bash)\n  outrigger completions fish | source")]
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

/// Why a command stopped.
enum Stop {
    /// The configuration or the arguments are wrong: exit 2.
    Misused(String),
    /// Exit 1.
    Failed(String),
}

impl Stop {
    fn failed(error: impl std::fmt::Display) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<ConfigError> for Stop {
    fn from(error: ConfigError) -> Self {
        Self::Misused(error.0)
    }
}

type Exit = Result<ExitCode, Stop>;

pub fn main() -> ExitCode {
    let Cli { serving, command } = Cli::parse();
    let (usual_level, serves) = match command {
        None => (log::Level::Info, true),
        // Keep the terminal clear for the program's output, or for the console's address.
        Some(Command::Run(_) | Command::Demo) => (log::Level::Error, true),
        Some(_) => (log::Level::Error, false),
    };
    log::start(serving.log_format, serving.log_level.unwrap_or(usual_level));
    if serves && let Err(error) = spans::start() {
        tracing::error!(error, "no spans will be exported");
    }
    let environment =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let Serving { config, listen, upstream, model, data_dir, .. } = serving;
    let sources =
        Sources { config, listen, upstream, model, data_dir, environment: environment.collect(), wraps_program: false };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let exit = runtime.map_err(Stop::failed).and_then(|runtime| {
        let exit = runtime.block_on(dispatch(command, sources));
        runtime.shutdown_background();
        exit
    });
    spans::finish();
    log::flush();
    exit.unwrap_or_else(|stop| {
        let (code, message) = match stop {
            Stop::Misused(message) => (2, message),
            Stop::Failed(message) => (1, message),
        };
        terminal::tell_error(&message);
        ExitCode::from(code)
    })
}

async fn dispatch(command: Option<Command>, sources: Sources) -> Exit {
    match command {
        None => serve::run(sources).await,
        Some(Command::Run(arguments)) => run::run(arguments, sources).await,
        Some(Command::Check(arguments)) => check::run(&arguments, &sources).await,
        Some(Command::Demo) => demo::run(&sources).await,
        Some(Command::Fit(arguments)) => fit::run(&arguments, &sources),
        Some(Command::Usage(arguments)) => usage::run(arguments, &sources).await,
        Some(Command::Requests(arguments)) => requests::run(arguments, &sources).await,
        Some(Command::Bench(arguments)) => bench::run(arguments, &sources).await,
        Some(Command::Health) => health::run(&sources).await,
        Some(Command::Completions { shell }) => completions(shell),
    }
}

fn completions(shell: clap_complete::Shell) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "outrigger", &mut script);
    terminal::print(&script).map(|()| ExitCode::SUCCESS)
}
