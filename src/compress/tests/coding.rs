use super::*;

const TASK: &str = "Customers are overcharged by a cent. Fix it.";

fn source(name: &str, functions: usize) -> String {
    let function = |n| format!("def {name}_{n}(total):\n    total = total * {n} + offset_{n}\n    return total\n\n");
    (0..functions).map(function).collect()
}

fn view(name: &str, functions: usize) -> [Turn<'static>; 2] {
    exchange(&format!(r#"read_file {{"path":"src/{name}.py"}}"#), &source(name, functions))
}

fn run(command: &str, output: &str) -> [Turn<'static>; 2] {
    exchange(&format!(r#"bash {{"command":"{command}"}}"#), output)
}

fn passing(number: usize) -> [Turn<'static>; 2] {
    let lines: String = (0..40).map(|n| format!("tests/test_{number}.py::case_{n} PASSED\n")).collect();
    run(&format!("pytest tests/test_{number}.py"), &(lines + "exit code 0"))
}

fn task(steps: impl IntoIterator<Item = [Turn<'static>; 2]>) -> Vec<Turn<'static>> {
    [user(TASK)].into_iter().chain(steps.into_iter().flatten()).collect()
}

#[test]
fn listings_passing_tests_and_replaced_views_go_before_a_files_latest_view() {
    let listing: String = (0..200).map(|n| format!("src/module_{n}.py\n")).collect();
    let steps = [run("ls -R", &listing), view("money", 40), view("money", 41)];
    let turns = task(steps.into_iter().chain((0..4).map(passing)));
    let text = said(&sent(&turns, tokens(&turns) / 2));
    assert_has(&text, &[TASK, &source("money", 41), "exit code 0]"]);
    assert!(!text.contains("module_7") && text.matches("def money_3(").count() == 1, "{text}");
}

#[test]
fn an_old_view_is_whole_or_omitted_whole() {
    let turns = task((0..12).map(|n| view(&format!("part{n}"), 30)));
    for budget in [1500, 3000, 6000] {
        let sent = sent(&turns, budget);
        for text in sent[1..].iter().flat_map(|turn| &turn.texts).map(|part| &*part.text) {
            assert!(matches!(text.matches("def ").count(), 0 | 30), "{text}");
        }
        assert_has(&said(&sent), &["omitted"]);
    }
    assert_has(&said(&sent(&turns, 8000)), &["read it again before editing"]);
}

#[test]
fn a_fresh_view_that_cannot_fit_keeps_what_the_assistant_is_after_and_warns() {
    let mut turns = task([view("money", 200)]);
    turns[1].texts = turn(Role::Assistant, "The rounding must be in money_137.").texts;
    assert_has(&said(&sent(&turns, 600)), &[TASK, "offset_137", "again before editing"]);
}

#[test]
fn omitted_steps_leave_their_files_commands_and_exit_codes() {
    let write = exchange(&format!(r#"write_file {{"path":"repro.py","content":"{}"}}"#, prose(90, 1)), "Done.");
    let failing = exchange(&format!(r#"bash {{"command":"python repro.py # {}"}}"#, prose(90, 2)), "exit code 3");
    let turns = task([write, failing, view("money", 30), passing(1), passing(2)]);
    assert_has(&said(&sent(&turns, 2000)), &["wrote repro.py", "ran python repro.py", "(exit code 3)", "offset_29"]);
}

#[test]
fn the_prefix_of_a_coding_run_repeats_as_it_grows() {
    let steps =
        |count: usize| task((0..count).map(|n| if n % 3 == 0 { view(&format!("part{n}"), 25) } else { passing(n) }));
    let (mut repeated, mut total) = (0, 0);
    for count in 40..70 {
        let (before, after) = (sent(&steps(count), 12_000), sent(&steps(count + 1), 12_000));
        let same =
            |(old, new): &(&Turn, &Turn)| old.calls == new.calls && said(&[(*old).clone()]) == said(&[(*new).clone()]);
        repeated += tokens(&after[..before.iter().zip(&after).take_while(same).count()]);
        total += tokens(&after);
    }
    assert!(repeated * 100 > total * 75, "{repeated} of {total}");
}

#[test]
fn a_log_that_a_coding_agent_reads_is_still_excerpted() {
    let log: String = (0..2000).map(|n| format!("10:00:00 INFO request {n} served\n")).collect();
    let turns =
        task([view("money", 5), exchange(r#"read_file {"path":"app.log"}"#, &(log + "10:00:01 FATAL disk full"))]);
    assert_has(&said(&sent(&turns, 800)), &["FATAL disk full", "offset_4"]);
}

#[test]
fn an_edit_that_was_not_made_is_never_listed_as_made_and_the_users_refusal_stays() {
    let write = |path: &str, result| {
        exchange(&format!(r#"Write {{"file_path":"{path}","content":"{}"}}"#, prose(60, 1)), result)
    };
    let refusal = "The user rejected this tool call. Do not touch prod.py.";
    let turns =
        task([write("prod.py", refusal), write("a.py", "Error: disk full"), view("money", 30), passing(1), passing(2)]);
    let text = said(&sent(&turns, 2500));
    assert_has(&text, &[refusal, "tried to write a.py, and got: Error: disk full"]);
}
