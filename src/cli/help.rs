//! Every command accepts the flags of [`Serving`]. Its help hides those that it ignores, and rewords some others.

use clap::{Arg, Args, Command};

use super::Serving;

pub fn tailor(command: Command) -> Command {
    let serving = Serving::augment_args(Command::new("serving"));
    // `--model` means something else to some commands, so each declares its own.
    let flags = serving.get_arguments().filter(|flag| flag.is_global_set());
    let flags: Vec<_> = flags.map(|flag| tailored(command.get_name(), flag.clone())).collect();
    command.args(flags)
}

fn tailored(command: &str, flag: Arg) -> Arg {
    match (command, flag.get_id().as_str()) {
        ("run", "config") => flag.help("The configuration file [env: OUTRIGGER_CONFIG] [default: none]"),
        ("run", "listen") => flag.help("The address to listen on [default: a free port on 127.0.0.1]"),
        ("run", "upstream") => flag.help(
            "The base_url that your app had before [env: OUTRIGGER_UPSTREAM] [default: OPENAI_BASE_URL and \
             ANTHROPIC_BASE_URL, else OpenAI and Anthropic]",
        ),
        ("health", "listen") => flag.help("The gateway's address [env: OUTRIGGER_LISTEN] [default: 127.0.0.1:8484]"),
        ("run" | "check", _)
        | ("demo", "listen")
        | ("fit" | "usage" | "requests" | "health", "config")
        | ("usage" | "requests", "data_dir")
        | (_, "log_format" | "log_level") => flag,
        _ => flag.hide(true),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use crate::cli::Cli;

    fn help(command: &str) -> String {
        let help = Cli::try_parse_from(["outrigger", command, "--help"]).err().unwrap().to_string();
        help.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_command_shows_the_flags_and_defaults_that_are_true_of_it() {
        let (run, demo) = (help("run"), help("demo"));
        assert!(run.contains("a free port on") && !run.contains("8484") && !run.contains("./outrigger.toml"), "{run}");
        assert!(demo.contains("127.0.0.1:8484") && !demo.contains("--config"), "{demo}");
    }

    #[test]
    fn a_flag_is_accepted_before_or_after_any_command() {
        for line in ["--config a run -- b", "run --config a -- b", "--config a demo", "demo --config a"] {
            let cli = Cli::try_parse_from(["outrigger"].into_iter().chain(line.split(' '))).unwrap();
            assert_eq!(cli.serving.config, Some("a".into()), "{line}");
        }
    }
}
