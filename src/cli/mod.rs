//! The command line. Each command has a file of its own.

mod fit;
mod serve;
mod usage;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::config::{ConfigError, Sources};
use crate::telemetry::log;

const EXAMPLES: &str = "\
Examples:
  outrigger                                      Serve in front of OpenAI and Anthropic
  outrigger --upstream https://relay.example/v1  Serve in front of any compatible API
  outrigger --config config/relay.toml           Serve with a configuration file";

/// An LLM gateway sidecar: point your SDK's base_url at it.
///
/// With no command it serves. It waits out rate limits, retries failures, fits conversations that are too long, repairs
/// tool calls, never pays twice for one request, and shows what each agent costs.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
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
    /// Where keyed replies and the ledger are kept [env: OUTRIGGER_DATA_DIR] [default: ~/.local/share/outrigger]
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
    /// The least severe lines to log [default: info]
    #[arg(long, global = true, env = "OUTRIGGER_LOG_LEVEL", ignore_case = true, value_name = "LEVEL")]
    log_level: Option<log::Level>,
}

#[derive(Subcommand)]
enum Command {
    Fit(fit::Arguments),
    Usage(usage::Arguments),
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
    log::start(serving.log_format, serving.log_level.unwrap_or(log::Level::Info));
    let environment =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let Serving { config, listen, upstream, data_dir, .. } = serving;
    let sources =
        Sources { config, listen, upstream, data_dir, environment: environment.collect(), wraps_program: false };
    let exit =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Stop::failed).and_then(|runtime| {
            let exit = runtime.block_on(async {
                match command {
                    None => serve::run(sources).await,
                    Some(Command::Fit(arguments)) => fit::run(&arguments, &sources),
                    Some(Command::Usage(arguments)) => usage::run(arguments, &sources).await,
                }
            });
            runtime.shutdown_background();
            exit
        });
    log::flush();
    exit.unwrap_or_else(|stop| {
        let (code, message) = match stop {
            Stop::Misused(message) => (2, message),
            Stop::Failed(message) => (1, message),
        };
        tell(&format!("{} {message}", paint("1;31", "error:")));
        ExitCode::from(code)
    })
}

/// Writes data to standard output. A reader that has left, such as `head`, is no error.
fn print(data: &[u8]) -> Result<(), Stop> {
    match std::io::stdout().write_all(data).and_then(|()| std::io::stdout().flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(Stop::failed(error)),
        _ => Ok(()),
    }
}

/// Writes a line for people to standard error.
fn tell(line: &str) {
    drop(writeln!(std::io::stderr(), "{line}"));
}

/// `text` in an ANSI style, if standard error takes colour.
fn paint(style: &str, text: &str) -> String {
    if log::colour_allowed() { format!("\x1b[{style}m{text}\x1b[0m") } else { text.to_owned() }
}
