//! `outrigger fit`.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::terminal::{print, tell};
use super::{Exit, Stop};
use crate::compress::Indexes;
use crate::config::{self, Sources};
use crate::dialect::{self, ANTHROPIC, CHAT, Payload, RESPONSES};
use crate::layers::context::{Bounds, FitError, Fitter};
use crate::layers::route::Routes;

const EXAMPLES: &str = "\
Examples:
  outrigger fit request.json --max-input-tokens 8000
  outrigger fit request.json --config config/local.toml | jq -r '.messages[].content'";

/// Print a saved request as it would be forwarded; what was cut, and why, goes to standard error
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The JSON body of a request, or - for standard input
    file: PathBuf,
    /// The most tokens to send [default: the configuration's limits for the request's model]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_input_tokens: Option<u32>,
    /// The request's wire format [default: guessed from its members]
    #[arg(long, ignore_case = true)]
    dialect: Option<DialectName>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DialectName {
    Chat,
    Responses,
    Anthropic,
}

pub fn run(arguments: &Arguments, sources: &Sources) -> Exit {
    // Nothing is stored, so there need be no home directory.
    let mut config = config::load(&Sources { data_dir: Some(PathBuf::new()), ..sources.clone() })?;
    config.context.max_input_tokens =
        arguments.max_input_tokens.map(|most| most as usize).or(config.context.max_input_tokens);
    let mut payload = Payload::scan(read(&arguments.file, config.server.max_body)?.into());
    let dialect = match arguments.dialect {
        Some(DialectName::Chat) => CHAT,
        Some(DialectName::Responses) => RESPONSES,
        Some(DialectName::Anthropic) => ANTHROPIC,
        None => dialect::guess(&payload.bytes),
    };
    let count = |payload: &Payload| dialect.transcript(&payload.bytes).map_or(0, |transcript| transcript.size().0);
    if dialect.transcript(&payload.bytes).is_none() {
        let hint = "hint: save the whole body of a request, with its `messages` or `input`; \
                    history that is stored upstream cannot be fitted";
        return Err(Stop::Misused(format!("`{}` holds no conversation\n{hint}", arguments.file.display())));
    }
    let model = Routes::new(&config, None).model(payload.model()).cloned();
    if let Some(model) = model.as_ref().filter(|model| model.name != payload.model()) {
        payload = payload.with_model(&model.name);
    }
    let bounds = Bounds::new(&config.context, model.as_deref(), "default", &payload);
    if bounds.firm_ceiling().is_none() && bounds.chunking().is_none() {
        return Err(Stop::Misused("there is no limit to fit to\nhint: pass `--max-input-tokens N`".into()));
    }
    if config.context.summary_model.is_some() {
        tell("No model is called here, so digests stand in for the summaries of `context.summary_model`.");
    }
    let (keep_recent, indexes) = (config.context.keep_recent, &Indexes::new(0));
    let fit = |may_excerpt| {
        Fitter { dialect, bounds, keep_recent, may_excerpt, indexes, summaries: None, similarity: None }.fit(&payload)
    };
    let fitted = match fit(false) {
        Err(FitError::WholeDocument) => {
            tell(
                "This request may need all of its document, so the gateway sends these excerpts only with \
                 `X-Outrigger-Context: fit`.",
            );
            fit(true)
        }
        fitted => fitted,
    };
    let fitted = fitted.map_err(Stop::failed)?;
    fitted.steps.iter().for_each(|step| tell(&format!("- {step}")));
    match fitted.tokens {
        Some((before, after)) => tell(&format!("{before} tokens before, {after} after.")),
        None => tell(&format!("{} tokens: the conversation fits, and is sent as it is.", count(&payload))),
    }
    print(&[fitted.payload.bytes.trim_ascii_end(), b"\n"].concat())?;
    Ok(ExitCode::SUCCESS)
}

fn read(path: &Path, limit: usize) -> Result<Vec<u8>, Stop> {
    let misused = |problem: String| Stop::Misused(format!("cannot read `{}`: {problem}", path.display()));
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(std::fs::File::open(path).map_err(|error| misused(error.to_string()))?),
    };
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(|error| misused(error.to_string()))?;
    if bytes.len() > limit {
        return Err(misused("it is larger than `server.max_body`".into()));
    }
    let text = crate::config::decode_text(&bytes);
    if text.contains('\u{fffd}') && str::from_utf8(&bytes).is_err() {
        return Err(misused("it is not UTF-8\nhint: save it as UTF-8".into()));
    }
    serde_json::from_str::<serde::de::IgnoredAny>(&text)
        .map_err(|error| misused(format!("it is not JSON: {error}")))?;
    Ok(text.into_bytes())
}
