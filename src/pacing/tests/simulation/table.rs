//! The full matrix, as Markdown.

use super::*;

/// At thousands of calls a second, one run holds more calls than five slower ones.
fn runs(scenario: Scenario) -> Vec<Tally> {
    let seeds = if scenario.demand < 1000.0 { 5 } else { 1 };
    (0..seeds).map(|seed| scenario.run(seed)).collect()
}

/// The means over the runs, and how many of them missed a target.
fn cell(scenario: Scenario) -> String {
    let scores: Vec<_> = runs(scenario).into_iter().map(|tally| scenario.score(tally)).collect();
    let percent = |part: fn(&(f64, f64)) -> f64| 100.0 * scores.iter().map(part).sum::<f64>() / scores.len() as f64;
    let figures = format!("{:.0} / {:.1}", percent(|score| score.0.min(1.0)), percent(|score| score.1));
    match scores.iter().filter(|score| !meets_targets(**score)).count() {
        0 => figures,
        misses => format!("**{figures}** ({misses})"),
    }
}

fn scaled(limit: Limit, factor: f64) -> Limit {
    match limit {
        Limit::None => limit,
        Limit::Bucket { per_second, burst } => {
            Limit::Bucket { per_second: per_second * factor, burst: (burst * factor).max(1.0) }
        }
        Limit::Window { calls, length } if calls * factor < 1.0 => Limit::Window { calls, length: length / factor },
        Limit::Window { calls, length } => Limit::Window { calls: (calls * factor).round(), length },
        Limit::Concurrent(calls) => Limit::Concurrent((f64::from(calls) * factor).ceil() as u32),
    }
}

#[test]
#[ignore = "takes minutes; prints a table in docs/benchmarks.md"]
fn print() {
    let limits = [
        ("Bucket, 60 a minute, burst 1", Limit::bucket(1.0)),
        ("Bucket, 60 a minute, burst 60", Limit::Bucket { per_second: 1.0, burst: 60.0 }),
        ("Bucket, 10 a second", Limit::bucket(10.0)),
        ("Bucket, 100 a second", Limit::bucket(100.0)),
        ("Bucket, 4,000 a second", Limit::bucket(4000.0)),
        ("Window, 60 a minute", Limit::window(1.0, 60.0)),
        ("Window, 600 a minute", Limit::window(10.0, 60.0)),
        ("Window, 100 in 10 seconds", Limit::window(10.0, 10.0)),
        ("Window, 100 a second", Limit::window(100.0, 1.0)),
        ("Window, 4,000 a second", Limit::window(4000.0, 1.0)),
        ("1 at once", Limit::Concurrent(1)),
        ("8 at once", Limit::Concurrent(8)),
        ("64 at once", Limit::Concurrent(64)),
        ("1,000 at once", Limit::Concurrent(1000)),
    ];
    println!(
        "| Hidden limit | Short | Long | True hint | Distant | Tripled | Cut to a third | Gone | Shared | Noisy |"
    );
    println!("|{}", "---|".repeat(10));
    for (name, limit) in limits {
        let reply = if matches!(limit, Limit::Concurrent(_)) { 1.0 } else { SHORT };
        let short = overload(limit, reply);
        let cells = [
            short,
            overload(limit, LONG),
            honest(short),
            distant(short),
            changing(limit, scaled(limit, 3.0), reply),
            changing(limit, scaled(limit, 1.0 / 3.0), reply),
            changing(limit, Limit::None, reply),
            shared(short),
            Scenario { noise: 0.02, ..short },
        ];
        println!("| {name} | {} |", cells.map(cell).join(" | "));
    }
}

#[test]
#[ignore = "prints a table in docs/benchmarks.md"]
fn print_random_refusals() {
    println!("| Calls a second | Arriving | 2 % refused | 5 % | 10 % | 20 % |\n|{}", "---|".repeat(6));
    for demand in [2.0, 20.0, 200.0, 3800.0] {
        for (arriving, clump) in [("singly", 1), ("64 at once", 64)] {
            let cells = [0.02, 0.05, 0.1, 0.2].map(|noise| {
                let tallies = runs(Scenario { clump, ..noisy(demand, noise, (6000.0 / demand).max(60.0)) });
                let sum = |part: fn(&Tally) -> f64| tallies.iter().map(part).sum::<f64>();
                let served = 100.0 * sum(|tally| tally.accepted) / sum(|tally| tally.arrived);
                format!("{served:.1} / {:.2}", sum(|tally| tally.waited) / sum(|tally| tally.accepted))
            });
            println!("| {demand} | {arriving} | {} |", cells.join(" | "));
        }
    }
}
