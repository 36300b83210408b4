//! Changes to a request's form that keep its meaning, and the refusals that call for each.

use super::codec::Adaptations;
use super::fault::ErrorBody;
use super::{Kind, Payload, embeddings};
use crate::json::{self, Node};
use crate::providers::WORDS;

/// A lower number in an error is not an output limit.
const LEAST_OUTPUT_LIMIT: u64 = 256;
const OLD_LIMIT_NAME: &str = "max_tokens";
const NEW_LIMIT_NAME: &str = "max_completion_tokens";
const SAMPLING: [&str; 5] = ["temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestFix {
    RenameLimit {
        from: &'static str,
        to: &'static str,
    },
    LowerOutput(u64),
    RenameRole {
        from: &'static str,
        to: &'static str,
    },
    /// The model refuses this sampling parameter under the reasoning settings whose hash is `reasoning`.
    LeaveOut {
        name: &'static str,
        reasoning: u64,
    },
    /// Embeddings go in batches of this many inputs.
    Batch(usize),
    /// The cache marks that the gateway would add are refused.
    NoCacheMarks,
}

impl RequestFix {
    /// The fixes that a refusal of `request` suggests, the likeliest first.
    pub fn for_refusal(error: &[u8], kind: Kind, request: &Payload) -> Vec<Self> {
        let (error, words) = (ErrorBody::read(error), &WORDS.form);
        let said = format!("{} {}", error.param().unwrap_or_default().to_lowercase(), error.message);
        if kind == Kind::Embeddings {
            return Vec::from_iter(batch_for_refusal(&said, request).map(Self::Batch));
        }
        let is_unsupported = words.unsupported.any_in(&said);
        let mut fixes = Vec::new();
        if words.output_limit.any_in(&said) && !words.input.any_in(&said) {
            let stated = request.max_tokens.and_then(|sent| highest_below(error.own_words(), LEAST_OUTPUT_LIMIT, sent));
            // Gemini names the first value that it does not take.
            fixes.extend(stated.map(|limit| Self::LowerOutput(limit - u64::from(said.contains("exclusive")))));
        }
        // A server that does not know the new name would ignore it, and the limit would be lost.
        let is_about_name = is_unsupported || said.contains("instead") || said.contains("same time");
        if kind == Kind::Chat && said.contains(NEW_LIMIT_NAME) && is_about_name {
            let names_old = said.contains(OLD_LIMIT_NAME);
            fixes.extend(names_old.then_some(Self::RenameLimit { from: OLD_LIMIT_NAME, to: NEW_LIMIT_NAME }));
            fixes.push(Self::RenameLimit { from: NEW_LIMIT_NAME, to: OLD_LIMIT_NAME });
        }
        if words.role.any_in(&said) {
            fixes.push(Self::RenameRole { from: "developer", to: "system" });
            if said.contains("not support 'system'") {
                fixes.push(Self::RenameRole { from: "system", to: "developer" });
            }
        }
        // xAI writes the names in camel case.
        let (words_alone, is_choice) = (said.replace('_', ""), words.choice.any_in(error.own_words()));
        if (is_unsupported || words.fixed.any_in(error.own_words())) && !is_choice {
            let named = SAMPLING.into_iter().filter(|name| words_alone.contains(&name.replace('_', "")));
            fixes.extend(named.map(|name| Self::LeaveOut { name, reasoning: reasoning_of(request) }));
        }
        fixes
    }

    /// Whether a refusal is about the model, rather than a combination that the next request may not have.
    pub fn lasts(error: &[u8]) -> bool {
        !ErrorBody::read(error).says(&WORDS.form.conditions)
    }

    /// Whether this fix makes `earlier` useless or undoes it.
    pub fn replaces(self, earlier: Self) -> bool {
        self == earlier
            || (std::mem::discriminant(&self) == std::mem::discriminant(&earlier)
                && !matches!(self, Self::LeaveOut { .. }))
    }

    /// `None` if it changes nothing in this body.
    pub fn apply(self, request: &Payload, notes: &mut Adaptations) -> Option<Payload> {
        let (fixed, note) = match self {
            Self::RenameLimit { from, to } => {
                let [old, new] = request.root().pick([from, to]);
                let value = String::from_utf8_lossy(new.or(old.if_set()?).raw());
                (request.without_member(&[from]).with_member(&[to.into()], &value), format!("renamed {from} to {to}"))
            }
            Self::LowerOutput(most) => {
                request.max_tokens.filter(|asked| *asked > most)?;
                (request.with_output_lowered(most as usize), format!("lowered max_tokens to {most}"))
            }
            Self::RenameRole { from, to } => {
                let [messages, input] = request.root().pick(["messages", "input"]);
                let roles: Vec<Node> =
                    messages.or(input).items().map(|turn| turn.get("role")).filter(|role| role.is(from)).collect();
                roles.first()?;
                let renamed =
                    request.edit(|splice, _| roles.iter().for_each(|role| splice.replace(*role, json::quote(to))));
                (renamed, format!("renamed the role {from} to {to}"))
            }
            Self::LeaveOut { name, reasoning } => {
                request.root().get(name).if_set().filter(|_| reasoning == reasoning_of(request))?;
                (request.without_member(&[name]), format!("left out {name}"))
            }
            Self::Batch(_) | Self::NoCacheMarks => return None,
        };
        notes.push(note);
        Some(fixed)
    }
}

impl std::fmt::Display for RequestFix {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::RenameLimit { from, to } | Self::RenameRole { from, to } => write!(formatter, "{from} → {to}"),
            Self::LowerOutput(most) => write!(formatter, "max_tokens ≤ {most}"),
            Self::LeaveOut { name, .. } => write!(formatter, "no {name}"),
            Self::Batch(size) => write!(formatter, "inputs ≤ {size}"),
            Self::NoCacheMarks => formatter.write_str("no cache marks"),
        }
    }
}

/// A hash of a request's reasoning settings, without their figures.
fn reasoning_of(request: &Payload) -> u64 {
    let settings = request.root().pick(["reasoning_effort", "reasoning", "thinking", "enable_thinking"]);
    let letters = settings.iter().flat_map(|setting| setting.raw()).filter(|byte| byte.is_ascii_alphabetic());
    letters.fold(0, |hash: u64, byte| hash.wrapping_mul(31).wrapping_add(u64::from(*byte)))
}

/// The batch size that a refusal asks for: the one that it states, else half. `said` is in lower case.
fn batch_for_refusal(said: &str, request: &Payload) -> Option<usize> {
    let count = Some(embeddings::inputs(request).len()).filter(|count| *count > 1)?;
    // A token limit does not say how many inputs fit, so halve the batch.
    if said.contains("tokens per request") {
        return Some(count.div_ceil(2));
    }
    let stated = || highest_below(said, 1, count as u64).filter(|_| !said.contains("token"));
    let is_about_count = WORDS.form.batch.any_in(said) && WORDS.form.batch_limit.any_in(said);
    let half = (said.contains("batch") || said.contains("too many inputs")).then_some(count.div_ceil(2));
    stated().map(|size| size as usize).or(half).filter(|_| is_about_count)
}

/// The highest number that stands alone in `said`, from `least` up and under `sent`.
pub(super) fn highest_below(said: &str, least: u64, sent: u64) -> Option<u64> {
    // MiniMax ends a message with its code in brackets, and Qwen starts one with its status.
    let said = said
        .strip_suffix(')')
        .and_then(|rest| rest.rsplit_once(" ("))
        .filter(|(_, code)| code.len() == 4)
        .map_or(said, |(rest, _)| rest);
    let is_part = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_' | ',');
    let numbers = said.split(|letter| !is_part(letter)).flat_map(|word| {
        let groups: Vec<_> = word.split(',').filter(|group| !group.is_empty()).collect();
        let is_grouped = groups.len() > 1 && groups[1..].iter().all(|group| group.len() == 3);
        if is_grouped { vec![groups.concat()] } else { groups.into_iter().map(String::from).collect() }
    });
    let is_status = |number: &u64| matches!(number, 400 | 413 | 422 | 500);
    numbers
        .filter_map(|word| {
            word.strip_suffix('k')
                .map_or(word.parse().ok(), |thousands| thousands.parse::<u64>().ok()?.checked_mul(1000))
        })
        .filter(|number| (least..sent).contains(number) && !is_status(number))
        .max()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What is done to a request that has everything.
    fn fixed(message: &str) -> String {
        let request = json!({"max_tokens": 200_000, "temperature": 0.2, "top_p": 0.5, "presence_penalty": 1, "messages": [{"role": "developer"}]});
        let (request, mut notes) = (Payload::scan(request.to_string().into()), Adaptations::default());
        let error = json!({"error": {"message": message}}).to_string();
        RequestFix::for_refusal(error.as_bytes(), Kind::Chat, &request)
            .into_iter()
            .find_map(|fix| fix.apply(&request, &mut notes));
        notes.to_string()
    }

    #[test]
    fn a_stated_output_limit_is_read_and_other_numbers_are_not() {
        for (said, limit) in [
            ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", 8192),
            ("max_tokens: 200000 > 64000, the maximum for claude-sonnet-4-20250514", 64_000),
            ("max_tokens参数非法：限制数值范围[1,98304] (request id: 2026a1)", 98_304),
            ("<400> InternalError.Algo.InvalidParameter: Range of max_tokens should be [1, 16,384]", 16_384),
            ("model[MiniMax-M2] does not support max tokens > 196608 (2013)", 196_608),
            (
                "it has a maxOutputTokens value of 200000 but the supported range is from 1 (inclusive) to 65537 (exclusive)",
                65_536,
            ),
            ("max_tokens is too large: 200000. This model supports at most 4096 completion tokens", 4096),
        ] {
            assert_eq!(fixed(said), format!("lowered max_tokens to {limit}"));
        }
    }

    #[test]
    fn names_roles_and_fixed_parameters_are_fixed() {
        for (said, note) in [
            (
                "'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
                "renamed max_tokens to max_completion_tokens",
            ),
            ("developer is not one of ['system', 'assistant', 'user']", "renamed the role developer to system"),
            ("角色信息不正确", "renamed the role developer to system"),
            ("invalid top_p: only 0.95 is allowed for this model", "left out top_p"),
            (
                "'temperature' does not support 0.2 with this model. Only the default (1) value is supported.",
                "left out temperature",
            ),
            ("This model does not support parameter presencePenalty.", "left out presence_penalty"),
        ] {
            assert_eq!(fixed(said), note);
        }
    }

    #[test]
    fn what_would_change_the_meaning_or_is_a_guess_is_not_done() {
        for said in [
            "error 400: max_tokens is too large for gpt-4o-2024-08-06",
            "invalid params, max_tokens is wrong (2013)",
            "Unsupported parameter: 'max_tokens'",
            "You can only afford 1775 max_tokens",
            "a message may have 4096 characters",
            "temperature must be between 0 and 0.1; only those are supported",
            "`temperature` and `top_p` cannot both be specified for this model. Please use only one.",
            "Unsupported parameter: 'tools'",
            "temperature 2 is not supported, maximum is 1",
            "temperature 只支持两位小数",
            "n * max_tokens must not exceed 4096",
        ] {
            assert_eq!(fixed(said), "", "{said}");
        }
    }

    #[test]
    fn a_parameter_stays_in_requests_that_reason_otherwise() {
        let at = |effort| Payload::scan(json!({"temperature": 0, "reasoning_effort": effort}).to_string().into());
        let fixes =
            RequestFix::for_refusal(br#"{"error":"Unsupported parameter: temperature"}"#, Kind::Chat, &at("high"));
        let applies = |effort| fixes[0].apply(&at(effort), &mut Adaptations::default()).is_some();
        assert!(applies("high") && !applies("none"));
    }

    #[test]
    fn a_batch_size_is_read_from_each_wording() {
        let request = Payload::scan(json!({"input": vec!["a"; 200]}).to_string().into());
        for (said, size) in [
            ("<400> batch size is invalid, it should not be larger than 10.: input.contents", Some(10)),
            ("input数组最大不得超过64条", Some(64)),
            ("embeddings api input limit exceeded: max 10, got 200.", Some(10)),
            ("at most 100 requests can be in one batch", Some(100)),
            ("too many inputs. the max number of inputs is 1.", Some(1)),
            ("input batch size 200 > maximum allowed batch size 64", Some(64)),
            ("batch too large", Some(100)),
            ("requested 400000 tokens, max 300000 tokens per request", Some(100)),
            ("input 3 has more than 128 tokens", None),
            ("dimensions must be 64", None),
        ] {
            assert_eq!(batch_for_refusal(said, &request), size, "{said}");
        }
        assert_eq!(batch_for_refusal("batch", &Payload::scan(r#"{"input":[1,2,3]}"#.into())), None);
    }
}
