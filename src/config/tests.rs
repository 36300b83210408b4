use super::document::Document;
use super::*;

fn sources(variables: &[(&str, &str)]) -> Sources {
    let variables = variables.iter().chain(&[("HOME", "/home/someone")]);
    Sources { environment: variables.map(|&(name, value)| (name.into(), value.into())).collect(), ..Sources::default() }
}

fn read(bytes: impl AsRef<[u8]>, sources: &Sources) -> Result<Config, ConfigError> {
    load::from_document(&Document::decode("test.toml".into(), bytes.as_ref())?, sources)
}

fn error(text: &str) -> String {
    read(text, &sources(&[("KEY", "sk-secret")])).err().expect(text).to_string()
}

#[test]
fn an_error_names_the_key_the_line_and_the_fix() {
    let cases = [
        ("\n[retry]\nmax_retrys = 2", ["line 3", "retry.max_retrys", "`max_retries`"]),
        ("[retry]\nmax_retries = 11", ["line 2", "retry.max_retries", "between 0 and 10"]),
        ("[retry]\nbase_delay = 5", ["line 2", "base_delay", "\"30s\""]),
        ("[server]\nrpm = 60", ["line 2", "server.rpm", "[upstreams.NAME]"]),
        ("[upstreams.a]\nbase_url = 'http://h'", ["line 2", "base_url", "`url`"]),
        ("[upstreams]\nurl = 'http://h'", ["line 2", "upstreams.url", "[upstreams.main]"]),
        ("[upstreams.a]\nurl = 'http://h'\napi_keys = ['${NOPE}']", ["line 3", "api_keys", "NOPE"]),
        ("[upstreams.a]\nurl = 'http://localhost:8484/v1'", ["`a`", "itself", "base_url"]),
        ("[models.gpt-4.1]\nchunk_tags = true", ["line 1", "quote it", "[models.\"gpt-4.1\"]"]),
        ("[models.m]\nupstream = 'opnai'", ["line 2", "models.m.upstream", "`openai`"]),
        ("[clients.a]\nkey = 'k'\n[clients.b]\nkey = 'k'", ["line 4", "clients.b.key", "client `a`"]),
        ("[store]\nurl = 'sqlite://a.db'", ["line 2", "store.url", "leave it out"]),
        ("[clients.a]\n\naccount_routes = true", ["line 1", "`clients.a.key`", "missing"]),
        ("\n[upstreams.a]\nrpm = 1", ["line 2", "`upstreams.a.url`", "missing"]),
        ("[upstreams.a]\nurl = 'h'", ["line 2", "`upstreams.a.url`", "`https://`"]),
        ("[upstreams.a]\nurl = 'http://h'\nrps = 1\nRPM = 60", ["line 4", "`upstreams.a.RPM`", "keep one"]),
        ("[[upstreams]]\nurl = 'http://h'", ["line 1", "`upstreams`", "[upstreams.main]"]),
        ("[retry]\nmax-delay = '1s'\nmax_delay = '2s'\nmax_retries = 1", ["line 3", "`retry.max_delay`", "twice"]),
        ("[context]\nmode = 'map-reduce'", ["line 2", "`context.mode`", "one of \"auto\", \"fit\", \"off\""]),
        ("[models.m.price]\ninput = 1\noutput = -1", ["line 3", "`models.m.price.output` must", "per million"]),
        ("[models.m]\nprice = { output = 1 }", ["line 2", "`models.m.price.input`", "missing"]),
        ("[mcp.a]\nurl = 'http://h'\ncwd = '/'", ["line 3", "`mcp.a.cwd`", "`url`"]),
        ("[mcp.a]\ncommand = 'x'\n[mcp.a.env]\nA = []", ["line 4", "`mcp.a.env.A`", "single value"]),
        ("[context]\nmode = “fit”", ["line 2", "curly quote", "ASCII"]),
        ("[server]\nlisten = '0.0.0.0:1'\n[mcp.a]\ncommand = ['x']", ["0.0.0.0:1", "clients", "allow_anonymous"]),
    ];
    for (text, expected) in cases {
        let message = error(text);
        assert!(expected.iter().all(|part| message.contains(part)), "{message}");
    }
}

#[test]
fn a_misspelt_or_misplaced_key_gets_a_suggestion() {
    let cases = [
        ("[upstreams.a]\napi_key = 1", "did you mean `api_keys`?"),
        ("[upstreams.a]\nrmp = 1", "did you mean `rpm`?"),
        ("[upstreams.a]\nmaxWait = 1", "did you mean `max_wait`?"),
        ("[upstream.a]", "did you mean `upstreams`?"),
        ("[models.m.prices]", "did you mean `price`?"),
        ("[context]\nmodel = 1", "did you mean `summary_model`?"),
        ("[upstreams.a]\nmax_retries = 1", "`max_retries` is a key of `[retry]`; the keys here are: default, url"),
        ("[upstreams.a]\nretry = 1", "`[retry]` is a table of its own"),
    ];
    for (text, hint) in cases {
        assert!(error(text).contains(&format!("\nhint: {hint}")), "{}", error(text));
    }
}

#[test]
fn any_other_unknown_key_gets_the_list_of_valid_ones() {
    let cases = [
        ("[upstreams.a]\ndrop_params = true", "the keys here are: default, url"),
        ("[upstreams.a]\nrpd = 1000", "the keys here are: default, url"),
        ("[models.m]\nmodel = 'x'", "to send every conversation"),
        ("[models.m]\nmax_output_tokens = 1", "the keys here are: upstream, aliases"),
        ("[models.m.price]\ncache_write_5m = 1", "the keys here are: input"),
        ("[retry]\nmin_delay = '1s'", "the keys here are: max_retries, base_delay, max_delay"),
        ("model = 'x'", "to send every conversation"),
        ("[cors]", "the tables here are: server, store"),
        ("[models.m]\nupstream = 'relay'", "the upstreams are: openai, anthropic"),
    ];
    for (text, hint) in cases {
        assert!(error(text).contains(&format!("\nhint: {hint}")), "{}", error(text));
    }
}

#[test]
fn a_variable_without_braces_is_shown_as_it_should_be_written() {
    let message = error("[upstreams.a]\nurl = 'http://h'\napi_keys = ['$RELAY_KEY']");
    assert!(message.contains("`${RELAY_KEY}`"), "{message}");
}

#[test]
fn no_error_shows_a_secret_under_any_key() {
    let values = ["sk-secret", "'sk-secret'", "'${KEY}'", "'Bearer ${KEY}'", "['${KEY}']", "{ a = '${KEY}' }"];
    let mut texts = vec![
        "[upstreams.a]\nurl = 'http://u:sk-secret@h'".to_owned(),
        "[clients]\nsk-secret = 'alice'".to_owned(),
        "[clients.a]\nkey = '${gsk_0123456789abcdefsecret}'".to_owned(),
    ];
    for (table, keys) in all_tables() {
        for (key, value) in keys.iter().flat_map(|key| values.map(|value| (key, value))) {
            texts.push(format!("{} = {value}", format!("{table}.{key}").trim_start_matches('.')));
        }
    }
    let errors: Vec<_> = texts.iter().filter_map(|text| read(text, &sources(&[("KEY", "sk-secret")])).err()).collect();
    assert!(errors.len() > 400, "{}", errors.len());
    for ConfigError(message) in errors {
        assert!(message.starts_with("test.toml, line ") && !message.contains("secret"), "{message}");
    }
}

#[test]
fn any_value_may_come_from_the_environment_and_one_value_is_a_list() {
    let text = "[upstreams.a]\nurl = 'http://${HOST}'\napi-keys = 'k$${x}'\nburst = '${N}'\ntpm = 1e3\n\
                stream_usage = '${NO}'\nmax_wait = '${N}s'\nauth = 'X_API_KEY'\n[store]\nmax_size = '${N} KiB'";
    let config = read(text, &sources(&[("HOST", "h"), ("N", "7"), ("NO", "False")])).unwrap();
    let Upstream { url, api_keys, limits, stream_usage, max_wait, auth, .. } = &config.upstreams[0];
    assert_eq!((url.host(), api_keys[0].expose(), *auth), ("h", "k${x}", Some(Auth::XApiKey)));
    assert_eq!((limits.burst, limits.tpm, *stream_usage), (Some(7), Some(1000), false));
    assert_eq!((max_wait.as_secs(), config.store.max_size), (7, 7 << 10));
}

#[test]
fn the_users_own_names_keep_their_spelling_and_order() {
    let text = "[mcp.Z-b]\ncommand = 'x'\nenv = { My-Var = 1 }\n[mcp.a]\ncommand = 'y'";
    let servers = read(text, &sources(&[])).unwrap().mcp;
    assert_eq!([&servers[0].name, &servers[1].name], ["Z-b", "a"]);
    assert!(matches!(&servers[0].transport, mcp::Transport::Command { env, .. } if env["My-Var"] == "1"));
}

#[test]
fn a_field_with_no_fixed_type_keeps_the_types_of_the_file() {
    let document = Document::decode(String::new(), b"A-b = [1, 0.5, true, '${N}', { c = 0x10 }]").unwrap();
    let value: serde_json::Value = document.parse(&sources(&[("N", "7")]).environment, Ok).unwrap();
    assert_eq!(value, serde_json::json!({"A-b": [1, 0.5, true, "7", {"c": 16}]}));
}

#[test]
fn a_value_that_a_flag_replaces_need_not_be_valid() {
    let flags = Sources { listen: Some("1".into()), upstream: Some("http://flag".into()), ..sources(&[]) };
    let config = read("[server]\nlisten = '${UNSET}'\n[upstreams.a]\nurl = '${UNSET}'", &flags).unwrap();
    assert_eq!((config.server.listen.port(), config.upstreams[0].url.host()), (1, "flag"));
}

#[test]
fn the_listen_address_is_read_without_the_secrets() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "[Server]\nListen = 9\nadmin_key = '${UNSET}'\n[clients.a]\nkey = '${UNSET}'").unwrap();
    assert_eq!(listen_address(&Sources { config: Some(file.path().into()), ..sources(&[]) }).unwrap().port(), 9);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let text = "# 配置\n\n[Upstreams.a]\nURL = 'http://h'\nrpm = 1_200\n[tools]\nguard = 'Repair'\n";
    let utf16 = |unit: fn(u16) -> [u8; 2]| Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(unit));
    let appended_to = [utf16(u16::to_le_bytes), b"\n".into()].concat();
    let windows = format!("\u{feff}\u{feff}{}\u{1a}", text.replace('\n', "\r\n")).into_bytes();
    let gbk_comment = [b"# \xc5\xe4\xd6\xc3\n", text.as_bytes()].concat();
    for bytes in [windows, utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), appended_to, gbk_comment] {
        let config = read(bytes, &sources(&[])).unwrap();
        assert_eq!((config.upstreams[0].limits.per_second, config.tool_guard), (Some(20.0), GuardMode::Repair));
    }
}

#[test]
fn flags_beat_the_environment_which_beats_the_file() {
    let text = "[server]\nlisten = '127.0.0.1:1'\n[upstreams.a]\nurl = 'http://a'\n\
                [upstreams.b]\nurl = 'http://b'\ndefault = true";
    let mut sources = sources(&[
        ("OUTRIGGER_LISTEN", "127.0.0.1:2"),
        ("OUTRIGGER_UPSTREAM", "http://env"),
        ("OUTRIGGER_UPSTREAM_KEY", "k1, k2"),
    ]);
    sources.upstream = Some("http://flag".into());
    let config = read(text, &sources).unwrap();
    let seen: Vec<_> = config
        .upstreams
        .iter()
        .map(|u| (u.name.as_str(), u.url.to_string(), u.api_keys.len(), u.forward_key))
        .collect();
    assert_eq!(seen, [("b", "http://flag".into(), 2, true), ("a", "http://a".into(), 0, false)]);
    assert_eq!(config.server.listen.port(), 2);
}

#[test]
fn with_nothing_set_each_provider_gets_its_own_routes() {
    let config = read("", &sources(&[("OPENAI_BASE_URL", "http://127.0.0.1:8484/v1")])).unwrap();
    let urls: Vec<_> = config.upstreams.iter().map(|upstream| upstream.url.to_string()).collect();
    assert_eq!(urls, ["https://api.openai.com/v1", "https://api.anthropic.com"]);
    assert!(config.upstream_by_route);
}

#[test]
fn with_no_upstream_named_each_key_goes_to_its_own_provider_once() {
    for list in ["sk-proj-a, sk-ant-b, sk-proj-a", "sk-ant-b,sk-proj-a"] {
        let config = read("", &sources(&[("OUTRIGGER_UPSTREAM_KEY", list)])).unwrap();
        let keys = |at: usize| config.upstreams[at].api_keys.iter().map(Secret::expose).collect::<Vec<_>>();
        assert_eq!([keys(0), keys(1)], [["sk-proj-a"], ["sk-ant-b"]], "{list}");
    }
}

#[test]
fn a_key_of_an_unknown_provider_needs_its_upstream_named() {
    let key = ("OUTRIGGER_UPSTREAM_KEY", "sk-secret");
    let message = read("", &sources(&[key])).err().unwrap().to_string();
    assert!(message.contains("`OUTRIGGER_UPSTREAM`") && !message.contains("sk-secret"), "{message}");
    for (variable, counts) in [("OPENAI_BASE_URL", [1, 0]), ("ANTHROPIC_BASE_URL", [0, 1])] {
        let config = read("", &Sources { wraps_program: true, ..sources(&[key, (variable, "http://h")]) }).unwrap();
        assert_eq!([0, 1].map(|at| config.upstreams[at].api_keys.len()), counts);
    }
}

#[test]
fn a_price_may_have_a_higher_tier() {
    let text = "[models.m]\nprice = { input = 1, long_context = { above = 1000, input = 2 } }";
    let (_, price) = read(text, &sources(&[])).unwrap().prices.remove(0);
    let cost = |input| price.cost(&crate::units::Usage { input, ..Default::default() }).to_string();
    assert_eq!([cost(1000), cost(2000)], ["0.001", "0.004"]);
}

#[test]
fn every_example_loads() {
    let examples: Vec<_> = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/config")).unwrap().collect();
    assert!(examples.len() >= 3);
    for path in examples.into_iter().map(|entry| entry.unwrap().path()) {
        let text = std::fs::read_to_string(&path).unwrap();
        let names = text.split("${").skip(1).filter_map(|rest| rest.split('}').next());
        let variables: Vec<_> =
            names.map(|name| (name, if name.ends_with("URL") { "redis://127.0.0.1:1" } else { name })).collect();
        let config = read(&text, &sources(&variables)).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        assert_eq!(config.warnings, [""; 0], "{}", path.display());
    }
}
