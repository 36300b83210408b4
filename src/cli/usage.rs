//! `outrigger usage`.

use std::process::ExitCode;

use jiff::civil::Date;

use super::terminal::print;
use super::{Exit, Stop};
use crate::config::{self, Config, Sources};
use crate::cost::{Grouping, Ledger, Query};
use crate::store::{Location, Store};

const EXAMPLES: &str = "\
Examples:
  outrigger usage --by agent,model
  outrigger usage --by day --from 2026-12-01 --to 2026-12-31 --format csv > december.csv";

/// Report tokens and cost from the ledger
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// What each row stands for: one or two of agent, client, model and day
    #[arg(long, default_value = "agent")]
    by: Grouping,
    /// The form of the report
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
    /// The first day to include, as 2026-12-01
    #[arg(long, value_name = "DATE", value_parser = date)]
    from: Option<Date>,
    /// The last day to include
    #[arg(long, value_name = "DATE", value_parser = date)]
    to: Option<Date>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
}

fn date(text: &str) -> Result<Date, &'static str> {
    text.parse().map_err(|_| "write a date as 2026-12-01")
}

pub async fn run(arguments: Arguments, sources: &Sources) -> Exit {
    let Arguments { by, format, from, to } = arguments;
    let config = config::load(sources)?;
    if from.zip(to).is_some_and(|(from, to)| from > to) {
        return Err(Stop::Misused("`--from` is after `--to`; swap them".into()));
    }
    let ledger = Ledger::start(open_store(&config, "/admin/usage").await?, config.spending);
    let report = ledger.report(&Query { by, from, to }).await.map_err(Stop::failed)?;
    let text = match format {
        Format::Table => report.table(),
        Format::Json => serde_json::to_string_pretty(&report).map_err(Stop::failed)? + "\n",
        Format::Csv => report.csv(),
    };
    print(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// Opens the gateway's store. For the `memory` store, the error points the user at the admin `route` instead.
pub async fn open_store(config: &Config, route: &str) -> Result<Store, Stop> {
    match &config.store.location {
        Location::Memory => Err(Stop::Failed(format!(
            "the `memory` store keeps nothing on disk\nhint: ask the running gateway, at `{route}`"
        ))),
        Location::Sqlite(directory) if !directory.exists() => {
            let hint = "hint: pass the `--data-dir` that the gateway runs with";
            Err(Stop::Failed(format!("nothing has been recorded in `{}`\n{hint}", directory.display())))
        }
        Location::Sqlite(_) | Location::Redis(_) => Store::open(&config.store).await.map_err(Stop::failed),
    }
}
