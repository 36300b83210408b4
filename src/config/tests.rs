use super::document::Document;
use super::*;

fn sources(variables: &[(&str, &str)]) -> Sources {
    let variables = variables.iter().chain(&[("HOME", "/home/someone")]);
    Sources { environment: variables.map(|&(name, value)| (name.into(), value.into())).collect(), ..Sources::default() }
}

fn read(bytes: impl AsRef<[u8]>, sources: &Sources) -> Result<Config, ConfigError> {
    read::read(&Document::decode("test.toml".into(), bytes.as_ref())?, sources)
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
        ("[context]\nmode = “fit”", ["line 2", "curly quote", "ASCII"]),
        ("[server]\nlisten = '0.0.0.0:1'\n[mcp.a]\ncommand = ['x']", ["0.0.0.0:1", "clients", "allow_anonymous"]),
    ];
    for (text, expected) in cases {
        let message = read(text, &sources(&[])).err().expect(text).to_string();
        assert!(expected.iter().all(|part| message.contains(part)), "{message}");
    }
}

#[test]
fn no_error_repeats_a_key() {
    for text in [
        "[clients.a]\nkey = sk-secret",
        "[clients.a]\nkey = 'Bearer sk-secret'",
        "[upstreams.a]\nurl = 'http://u:sk-secret@h'",
    ] {
        assert!(!read(text, &sources(&[])).err().unwrap().to_string().contains("sk-secret"), "{text}");
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let text = "# 配置\n\n[Upstreams.a]\nURL = 'http://h'\nrpm = 1_200\n[tools]\nguard = 'Repair'\n";
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let gbk_comment = [b"# \xc5\xe4\xd6\xc3\n", text.as_bytes()].concat();
    for bytes in [format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(), utf16, gbk_comment] {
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
