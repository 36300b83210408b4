//! Tells whether a refusal may be about the `stream_options` that the gateway added.

use super::fault::ErrorBody;
use crate::providers::WORDS;

pub fn is_named(body: &[u8]) -> bool {
    let error = ErrorBody::read(body);
    WORDS.form.stream_options.any_in(&error.message)
        || error.param().is_some_and(|name| name.starts_with("stream_options"))
}

pub fn blames_another_parameter(body: &[u8]) -> bool {
    ErrorBody::read(body).param().is_some_and(|name| !(name.contains("stream") || name.contains("include_usage")))
}
