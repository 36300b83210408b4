//! Turns `tracing` events into log lines.

use std::fmt::Debug;
use std::time::SystemTime;

use tracing::field::{Field, Visit};
use tracing_subscriber::layer::{Context, Layer};

use super::{Level, write};

/// Logs only the gateway's own `tracing` events, since those of libraries may contain bodies or keys.
pub struct Events(pub Level);

impl<S: tracing::Subscriber> Layer<S> for Events {
    fn enabled(&self, metadata: &tracing::Metadata<'_>, _: Context<'_, S>) -> bool {
        metadata.target().starts_with(env!("CARGO_CRATE_NAME")) && level_of(metadata) <= self.0
    }

    fn register_callsite(&self, metadata: &'static tracing::Metadata<'static>) -> tracing::subscriber::Interest {
        if metadata.target().starts_with(env!("CARGO_CRATE_NAME")) {
            tracing::subscriber::Interest::sometimes()
        } else {
            tracing::subscriber::Interest::never()
        }
    }

    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        write(level_of(event.metadata()), SystemTime::now(), &fields.message, |line| {
            for (name, value) in &fields.others {
                match value {
                    Ok(number) => line.number(name, *number),
                    Err(text) => line.text(name, text.as_str()),
                }
            }
        });
    }
}

fn level_of(metadata: &tracing::Metadata) -> Level {
    match *metadata.level() {
        tracing::Level::ERROR => Level::Error,
        tracing::Level::WARN => Level::Warn,
        tracing::Level::INFO => Level::Info,
        _ => Level::Debug,
    }
}

#[derive(Default)]
struct Fields {
    message: String,
    others: Vec<(&'static str, Result<u64, String>)>,
}

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.others.push((field.name(), Ok(value)));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        match field.name() {
            "message" => self.message = format!("{value:?}"),
            name => self.others.push((name, Err(format!("{value:?}")))),
        }
    }
}
