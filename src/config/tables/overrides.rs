//! `headers`, `set` and `remove`, which an upstream and a model both take.

use std::collections::BTreeMap;

use http::{HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::config::Overrides;

/// The gateway sets these for each connection and body.
const FRAMING_HEADERS: [&str; 7] =
    ["host", "connection", "content-length", "content-encoding", "transfer-encoding", "accept-encoding", "upgrade"];
/// The layers depend on these being what the caller sent.
const FIXED_MEMBERS: [&str; 4] = ["model", "messages", "input", "stream"];

pub fn build(headers: &Headers, set: &Set, remove: &Remove) -> Overrides {
    Overrides { headers: headers.0.clone(), set: set.0.clone(), remove: remove.0.clone() }
}

#[derive(Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>")]
pub struct Headers(Vec<(HeaderName, HeaderValue)>);

impl TryFrom<BTreeMap<String, String>> for Headers {
    type Error = String;

    fn try_from(table: BTreeMap<String, String>) -> Result<Self, String> {
        let header = |(name, value): (String, String)| {
            let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value.trim())) else {
                return Err("has a name or a value that HTTP does not allow, such as a line break or a letter that is not ASCII".to_owned());
            };
            if FRAMING_HEADERS.contains(&name.as_str()) {
                return Err(format!("cannot have `{name}`, which the gateway sets itself; remove it"));
            }
            value.set_sensitive(true);
            Ok((name, value))
        };
        table.into_iter().map(header).collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, Value>")]
pub struct Set(Vec<(Vec<String>, String)>);

impl TryFrom<BTreeMap<String, Value>> for Set {
    type Error = String;

    fn try_from(table: BTreeMap<String, Value>) -> Result<Self, String> {
        let mut members = Vec::new();
        flatten(Map::from_iter(table), &[], &mut members);
        members.iter().try_for_each(|(path, _)| check_member(path))?;
        if members.iter().any(|(path, _)| path[0] == "extra_body" && path.get(1).is_none_or(|name| name != "google")) {
            return Err(
                "has `extra_body`, which Python's SDK merges into the request\nhint: set its members themselves".into(),
            );
        }
        Ok(Self(members))
    }
}

/// Flattens nested tables to paths, so that setting one member keeps the caller's other members of that object.
fn flatten(table: Map<String, Value>, parent: &[String], members: &mut Vec<(Vec<String>, String)>) {
    for (name, value) in table {
        let path: Vec<_> = parent.iter().cloned().chain(name.split('.').map(String::from)).collect();
        match value {
            Value::Object(inner) if !inner.is_empty() => flatten(inner, &path, members),
            value => members.push((path, value.to_string())),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Remove(Vec<Vec<String>>);

impl TryFrom<Vec<String>> for Remove {
    type Error = String;

    fn try_from(names: Vec<String>) -> Result<Self, String> {
        let paths: Vec<Vec<_>> = names.iter().map(|name| name.trim().split('.').map(String::from).collect()).collect();
        paths.iter().try_for_each(|path| check_member(path))?;
        Ok(Self(paths))
    }
}

fn check_member(path: &[String]) -> Result<(), String> {
    match path.first().filter(|name| FIXED_MEMBERS.contains(&name.as_str())) {
        Some(name) if name == "model" => {
            Err("cannot change `model`\nhint: use a model's `aliases` or `upstream`".into())
        }
        Some(name) => Err(format!("cannot change `{name}`, which must stay as the caller sent it")),
        None => Ok(()),
    }
}
