//! What a coding agent's tool call does, judged by the tool's name and its arguments.

use std::ops::RangeInclusive;

use super::segments::head;
use crate::conversation::Turn;
use crate::json::Node;

const PATH_NAMES: [&str; 8] =
    ["path", "file_path", "filePath", "filename", "file", "target_file", "absolute_path", "relative_path"];
/// Extensions of data and prose files. An agent seldom edits them, so excerpts are still useful.
const DATA_EXTENSIONS: [&str; 14] =
    ["log", "out", "csv", "tsv", "json", "jsonl", "xml", "txt", "md", "rst", "html", "pdf", "docx", "xlsx"];
const MAX_QUOTED_BYTES: usize = 100;
const MAX_REFUSAL_BYTES: usize = 2000;
const ALL_LINES: RangeInclusive<u64> = 0..=u64::MAX;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Shows source code, with the range of lines if it is known.
    View(Option<RangeInclusive<u64>>),
    /// Shows a file of data or prose.
    Read,
    Edit,
    Create,
    List,
    Search,
    Run,
    Other,
}

pub struct Call {
    pub action: Action,
    /// The file, else the command, else the tool's name and arguments.
    pub subject: String,
}

impl Call {
    /// The call at `place`: a turn, and an index among that turn's calls.
    pub fn at(turns: &[Turn], place: Option<(usize, usize)>) -> Option<Self> {
        let (turn, index) = place?;
        Some(Self::read(turns.get(turn)?.calls.get(index)?))
    }

    /// `call` is a tool's name, a space and its arguments.
    pub fn read(call: &str) -> Self {
        let (name, arguments) = call.split_once(' ').unwrap_or((call, ""));
        let (name, arguments) = (name.to_ascii_lowercase(), Node::new(arguments.as_bytes()));
        let path = arguments.pick(PATH_NAMES).into_iter().find_map(|path| path.text()).map(String::from);
        let command = command_of(arguments);
        let named = |words: &[&str]| words.iter().any(|word| name.contains(word));
        if let Some(patched) = call.split_once("*** Update File: ").or_else(|| call.split_once("*** Add File: ")) {
            let path = patched.1.split(['\n', '\\']).next().unwrap_or_default();
            return Self { action: Action::Edit, subject: path.into() };
        }
        let action = match (&path, command.as_deref()) {
            (Some(path), Some("view")) => viewing(path, lines_of(arguments)),
            (Some(_), Some("create")) => Action::Create,
            (Some(_), Some("str_replace" | "insert" | "undo_edit")) => Action::Edit,
            (_, Some(command)) => return Self::of_shell(command),
            _ if named(&["grep", "search_file", "search_code"]) => Action::Search,
            _ if name == "ls" || named(&["glob", "list_dir", "list_files", "directory_tree"]) => Action::List,
            (Some(_), None) if named(&["edit", "replace", "patch", "insert"]) => Action::Edit,
            (Some(_), None) if named(&["write", "create"]) => Action::Create,
            (Some(path), None) if named(&["read", "view", "open", "file_content"]) => {
                viewing(path, lines_of(arguments))
            }
            _ => Action::Other,
        };
        let path = path.filter(|_| !matches!(action, Action::Search | Action::Other));
        Self { action, subject: path.unwrap_or_else(|| head(call, MAX_QUOTED_BYTES).into()) }
    }

    fn of_shell(command: &str) -> Self {
        let quiet = command.replace("2>/dev/null", "").replace("2>&1", "");
        let last = quiet.rsplit("&&").find(|part| !part.trim_start().starts_with("echo ")).unwrap_or(&quiet);
        let stages: Vec<Vec<_>> =
            last.split('|').take(4).map(|stage| stage.split_whitespace().take(16).collect()).collect();
        let file = stages[0].last().map_or("", |word| word.trim_matches(['"', '\'']));
        let is_filtered = stages[1..].iter().any(|stage| matches!(stage.first(), Some(&("grep" | "rg"))));
        let action = match stages[0][..] {
            ["sed", "-i", ..] => Action::Edit,
            ["cat" | "nl" | "head" | "tail" | "sed", _, ..] if is_filtered => Action::Search,
            ["cat" | "nl", _, ..] if stages.len() == 1 && !last.contains('>') => viewing(file, Some(ALL_LINES)),
            ["cat" | "nl" | "head" | "tail" | "sed", _, ..] if !last.contains('>') => {
                viewing(file, stages.iter().flatten().find_map(|word| sed_lines(word)))
            }
            ["ls" | "find" | "tree" | "fd", ..] | ["rg", "--files", ..] | ["git", "ls-files", ..]
                if !last.contains("grep") =>
            {
                Action::List
            }
            ["grep" | "rg" | "ag" | "find", ..] | ["git", "grep" | "diff", ..] => Action::Search,
            _ => Action::Run,
        };
        let is_about_file = matches!(action, Action::View(_) | Action::Read | Action::Edit);
        Self { action, subject: if is_about_file { file } else { command }.into() }
    }

    /// The last two components of the file's path, so that relative and absolute paths to it match.
    pub fn file(&self) -> Option<&str> {
        let start = self.subject.rmatch_indices(['/', '\\']).nth(1).map_or(0, |(at, _)| at + 1);
        let is_about_file = matches!(self.action, Action::View(_) | Action::Read | Action::Edit | Action::Create);
        is_about_file.then(|| self.subject[start..].trim_start_matches("./"))
    }

    pub fn is_about_source(&self) -> bool {
        self.file().is_some_and(is_source)
    }

    /// The call's line in a digest. `error` is the start of its result, if the call was not carried out.
    pub fn account(&self, error: Option<&str>) -> String {
        let subject = head(&self.subject, if self.file().is_some() { 3 * MAX_QUOTED_BYTES } else { MAX_QUOTED_BYTES });
        let more = if subject.len() < self.subject.len() { "…" } else { "" };
        let (done, tried) = match self.action {
            Action::View(_) | Action::Read => ("viewed", "view"),
            Action::Edit => ("edited", "edit"),
            Action::Create => ("wrote", "write"),
            Action::List | Action::Search | Action::Run | Action::Other => ("ran", "run"),
        };
        let line = match error {
            Some(error) => format!("tried to {tried} {subject}{more}, and got: {error}"),
            None => format!("{done} {subject}{more}"),
        };
        line.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

fn extension(path: &str) -> Option<&str> {
    path.rsplit(['/', '\\']).next()?.rsplit_once('.').map(|(_, extension)| extension)
}

fn is_source(path: &str) -> bool {
    let is_code = |it: &str| {
        it.starts_with(char::is_alphabetic) && !DATA_EXTENSIONS.iter().any(|data| data.eq_ignore_ascii_case(it))
    };
    extension(path).map_or(path.ends_with("file"), is_code)
}

fn viewing(path: &str, lines: Option<RangeInclusive<u64>>) -> Action {
    match extension(path) {
        _ if is_source(path) => Action::View(lines),
        Some(extension) if extension.starts_with(char::is_alphabetic) => Action::Read,
        _ => Action::List,
    }
}

/// The command in the arguments, given as a string or as a list such as `["bash", "-lc", "ls"]`.
fn command_of(arguments: Node) -> Option<String> {
    let [command, brief] = arguments.pick(["command", "cmd"]);
    let words: Vec<_> = command.or(brief).items().filter_map(Node::text).collect();
    match &words[..] {
        [] => command.or(brief).text().map(String::from),
        [_, flag, script] if flag.starts_with('-') && flag.ends_with('c') => Some(script.to_string()),
        _ => Some(words.join(" ")),
    }
}

fn lines_of(arguments: Node) -> Option<RangeInclusive<u64>> {
    let [range, offset, limit, start, end] =
        arguments.pick(["view_range", "offset", "limit", "start_line", "end_line"]);
    let first = range.first().or(offset).or(start).u64().unwrap_or(0);
    let last = range.items().nth(1).unwrap_or(end).u64().or(limit.u64().map(|lines| first.saturating_add(lines)));
    Some(first..=last.unwrap_or(u64::MAX))
}

/// The line range in a `sed` script such as `'10,40p'`.
fn sed_lines(word: &str) -> Option<RangeInclusive<u64>> {
    let (first, last) = word.trim_matches(['"', '\'']).strip_suffix('p')?.split_once(',')?;
    Some(first.parse().ok()?..=last.parse().ok()?)
}

/// The exit code that a command's output states at either end.
pub fn exit_code(output: &str) -> Option<i32> {
    let ends = [&output[output.ceil_char_boundary(output.len().saturating_sub(400))..], head(output, 200)];
    ends.into_iter().find_map(|end| {
        let end = end.to_ascii_lowercase();
        let leads = ["exit code", "exit_code", "exited with code", "exit status", "returncode"];
        let rest =
            leads.iter().find_map(|lead| Some(end.rsplit_once(lead)?.1))?.trim_start_matches([' ', ':', '"', '=', '>']);
        rest.split(|character: char| !character.is_ascii_digit() && character != '-').next()?.parse().ok()
    })
}

/// The start of a result that says that its call was not carried out.
pub fn error_in(result: &str) -> Option<&str> {
    let start = head(result.trim_start(), 2 * MAX_QUOTED_BYTES);
    let first_line = start.lines().next()?.to_lowercase();
    let is_word = |word: &str| ["error", "failed", "cannot", "not", "no"].contains(&word);
    let words = first_line.split(|character: char| character.is_whitespace() || "<>:_,".contains(character));
    (words.take(12).any(is_word) || first_line.contains("失败") || is_refusal(result)).then_some(start)
}

/// Whether a result is the user's own refusal of the call.
pub fn is_refusal(result: &str) -> bool {
    let start = head(result, 2 * MAX_QUOTED_BYTES).to_lowercase();
    let has = |words: &[&str]| words.iter().any(|word| start.contains(word));
    result.len() <= MAX_REFUSAL_BYTES
        && has(&["user ", "用户"])
        && has(&["reject", "denied", "declin", "doesn't want", "does not want", "cancel", "拒绝", "取消"])
}

pub fn has_failed(output: &str) -> bool {
    let has_mark = |mark: &&str| output.contains(mark);
    // A passing run may end in "0 failed".
    let says_failed = || {
        output.match_indices("failed").any(|(at, _)| ![", 0 ", "; 0 "].iter().any(|none| output[..at].ends_with(none)))
    };
    exit_code(output).is_some_and(|code| code != 0)
        || ["FAIL", "Error", "error:", "error[", "Traceback", "panicked"].iter().any(has_mark)
        || says_failed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tools_of_common_agents_are_told_apart() {
        for (call, action, subject) in [
            (r#"Read {"file_path":"/w/a.rs","offset":10,"limit":20}"#, Action::View(Some(10..=30)), "/w/a.rs"),
            (r#"editor {"command":"view","path":"/w/django__3.0"}"#, Action::List, "/w/django__3.0"),
            (r#"shell {"command":["bash","-lc","sed -n '5,9p' a.go"]}"#, Action::View(Some(5..=9)), "a.go"),
            (r#"bash {"command":"cd w && cat a.py | grep def"}"#, Action::Search, "cd w && cat a.py | grep def"),
            ("apply_patch *** Begin Patch\n*** Update File: a.ts\n@@", Action::Edit, "a.ts"),
            (r#"read_log {"path":"app.log"}"#, Action::Read, "app.log"),
            (r#"bash {"command":"cat > a.py <<E"}"#, Action::Run, "cat > a.py <<E"),
            (r#"bash {"command":"cat b.py 2>/dev/null && echo ok"}"#, Action::View(Some(ALL_LINES)), "b.py"),
            ("weather {}", Action::Other, "weather {}"),
        ] {
            let read = Call::read(call);
            assert_eq!((read.action, &*read.subject), (action, subject), "{call}");
        }
    }

    #[test]
    fn a_run_with_no_failed_test_has_not_failed() {
        let runs = ["test result: ok. 5 passed; 0 failed", "5 passed, 10 failed", "worker 0 failed"];
        assert_eq!(runs.map(has_failed), [false, true, true]);
    }
}
