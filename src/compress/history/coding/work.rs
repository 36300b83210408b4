//! A coding run as the eviction sees it: what each step did, and to which file.

use rustc_hash::FxHashMap;

use crate::compress::action::{Action, Call, error_in, exit_code, has_failed, is_refusal};
use crate::compress::history::turns::History;
use crate::compress::history::views;
use crate::compress::omission::mark_with;
use crate::compress::segments::head;
use crate::compress::shrink::counted;
use crate::conversation::Role;

const GIST_BYTES: usize = 120;
/// Only this much of what the assistant says is searched for the names of files.
const MAX_SAID_BYTES: usize = 4000;

pub struct Work {
    pub steps: Vec<StepWork>,
    /// In the order of their steps.
    pub texts: Vec<Text>,
    pub files: usize,
}

pub struct StepWork {
    pub texts: std::ops::Range<usize>,
    /// The tokens of the step's calls and of whatever else cannot shrink.
    pub fixed_tokens: usize,
    /// Its lines in a digest, and their tokens.
    pub account: (String, usize),
    /// The files that the step edits, and all those that it uses or mentions.
    pub edits: Vec<usize>,
    pub touches: Vec<usize>,
    /// The step is never dropped: it holds the user's words, or content that the gateway does not recognise.
    pub stays: bool,
}

pub struct Text {
    pub step: usize,
    pub place: (usize, usize),
    pub tokens: usize,
    pub source: Source,
    pub file: Option<usize>,
    /// The marker that replaces the text when it is omitted, and the marker's tokens.
    pub blank: (String, usize),
}

#[derive(PartialEq)]
pub enum Source {
    User,
    Assistant,
    Result { action: Action, has_failed: bool },
}

impl Work {
    /// `None` unless most calls are those of a coding agent, and the user's words leave room for them.
    pub fn of(history: &History, room: usize) -> Option<Self> {
        let draft = history.draft;
        let calls: Vec<Vec<_>> =
            draft.turns.iter().map(|turn| turn.calls.iter().map(|it| Call::read(it)).collect()).collect();
        let all = || calls.iter().flatten();
        if !all().any(Call::is_about_source)
            || all().filter(|call| call.action == Action::Other).count() * 2 > all().count()
        {
            return None;
        }
        let (mut files, mut by_name) = (FxHashMap::<&str, usize>::default(), FxHashMap::default());
        let (mut steps, mut texts) = (Vec::new(), Vec::new());
        for (at, step) in history.steps.iter().enumerate() {
            let (mut edits, mut touches, mut codes) = (Vec::new(), Vec::new(), FxHashMap::default());
            for (call, path) in calls[step.turns.clone()].iter().flatten().filter_map(|call| Some((call, call.file()?)))
            {
                let next = files.len();
                let file = *files.entry(path).or_insert(next);
                by_name.insert(path.rsplit('/').next().unwrap_or(path), file);
                touches.push(file);
                edits.extend((call.action == Action::Edit).then_some(file));
            }
            let (first, mut said, mut errors) = (texts.len(), "", FxHashMap::default());
            for (place, part) in step.parts(draft) {
                let call = part.call.and_then(|(turn, index)| calls.get(turn)?.get(index));
                let action = call.map_or(Action::Other, |call| call.action.clone());
                let code = (action == Action::Run).then(|| exit_code(&part.text)).flatten();
                codes.extend(part.call.zip(code));
                let may_be_undone = matches!(action, Action::Edit | Action::Create) || part.text.len() < GIST_BYTES;
                errors.extend(part.call.zip(error_in(&part.text).filter(|_| may_be_undone && code.is_none())));
                let details = code.map(|code| format!("; exit code {code}")).unwrap_or_default();
                let blank = match action {
                    Action::View(_) | Action::Read => views::blank(part),
                    _ => counted(mark_with(part.text.lines().count(), "line", &details)),
                };
                let source = match draft.turns[place.0].role {
                    _ if part.from_tool && is_refusal(&part.text) => Source::User,
                    _ if part.from_tool => {
                        Source::Result { has_failed: action == Action::Run && has_failed(&part.text), action }
                    }
                    Role::Assistant => Source::Assistant,
                    _ => Source::User,
                };
                if source == Source::Assistant {
                    said = &part.text;
                    let words = head(said, MAX_SAID_BYTES)
                        .split(|character: char| !(character.is_ascii_alphanumeric() || "._-".contains(character)));
                    touches.extend(words.filter_map(|word| by_name.get(word.trim_end_matches('.'))));
                }
                let file = call.and_then(|call| files.get(call.file()?).copied());
                texts.push(Text { step: at, place, tokens: part.tokens, source, file, blank });
            }
            let places = step.turns.clone().flat_map(|turn| (0..calls[turn].len()).map(move |index| (turn, index)));
            let lines = places.map(|place| {
                match (calls[place.0][place.1].account(errors.get(&place).copied()), codes.get(&place)) {
                    (line, Some(code)) => format!("{line} (exit code {code})\n"),
                    (line, None) => line + "\n",
                }
            });
            let gist =
                || format!("said {}…\n", head(said, GIST_BYTES).split_whitespace().collect::<Vec<_>>().join(" "));
            let account = counted(lines.reduce(|all, line| all + &line).unwrap_or_else(gist));
            let has_user = texts[first..].iter().any(|text| text.source == Source::User);
            let stays =
                step.stays || has_user || draft.turns[step.turns.clone()].iter().any(|turn| turn.role == Role::User);
            steps.push(StepWork {
                texts: first..texts.len(),
                fixed_tokens: step.tokens(draft, |_, _| 0),
                account,
                edits,
                touches,
                stays,
            });
        }
        let by_user: Vec<_> =
            texts.iter().filter(|text| text.source == Source::User).map(|text| text.tokens.min(room / 8)).collect();
        (by_user.iter().sum::<usize>() <= room / 2).then_some(Self { steps, texts, files: files.len() })
    }
}
