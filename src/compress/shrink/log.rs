//! Logs: records grouped by template, and ranked by the question, severity and rarity.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::passage::{Builder, Passage};
use super::{severity, template};
use crate::compress::rank::{Hits, InvertedIndex, Query, normalise};
use crate::compress::segments;

/// Past this many templates, scoring is not worth the time, and new ones count as harmless.
const MAX_JUDGED: usize = 20_000;
/// Records of a template this rare count as distinct events, not repeats.
const RARE: u32 = 5;

pub fn outline(text: &str, least: usize, out: &mut Builder) {
    let mut templates: FxHashMap<u64, (u32, f32)> = FxHashMap::default();
    let mut lines = segments::lines(text, least).peekable();
    while let Some(head) = lines.next() {
        let first = out.passages.len();
        let (mut hash, mut last) = (template::of(&text[head.clone()]), head.clone());
        out.start_block();
        for part in segments::parts(text, head.clone()) {
            out.push(part.end, (part.start > head.start).then_some(first as u32), 0.0);
        }
        while let Some(line) = lines.next_if(|line| template::continues(&text[line.clone()])) {
            hash = hash.rotate_left(5) ^ template::of(&text[line.clone()]);
            segments::parts(text, line.clone()).for_each(|part| _ = out.push(part.end, Some(first as u32), 0.0));
            last = line;
        }
        let known = templates.len();
        let (number, severity) = *templates.entry(hash).or_insert_with(|| {
            let judge = |line: &Range<usize>| if known < MAX_JUDGED { severity::of(&text[line.clone()]) } else { 0.0 };
            (known as u32, if last == head { judge(&head) } else { judge(&head).max(judge(&last)) * 1.2 })
        });
        out.passages[first..].iter_mut().for_each(|passage| (passage.section, passage.base_score) = (number, severity));
    }
}

struct Record {
    passages: Range<usize>,
    template: usize,
    score: f32,
    relevance: f32,
}

/// Runs of passages, best first, and for each template the number of its records.
pub fn rank(text: &str, passages: &[Passage], bag: &InvertedIndex, query: &Query) -> (Vec<Range<usize>>, Vec<u32>) {
    let hits = Hits::of(query, bag);
    let relevance = normalise(hits.scores(|at| passages[at].block as usize));
    let own = hits.scores(|at| at);
    let (mut records, mut counts, mut start) = (Vec::new(), Vec::new(), 0);
    for run in passages.chunk_by(|left, right| left.block == right.block) {
        let template = run[0].section as usize;
        counts.resize(counts.len().max(template + 1), 0);
        counts[template] += 1;
        let (passages, relevance) = (start..start + run.len(), relevance[start]);
        records.push(Record { passages, template, score: run[0].base_score, relevance });
        start += run.len();
    }
    let last = records.len().saturating_sub(1);
    for (at, record) in records.iter_mut().enumerate() {
        let rarity = 1.0 / (1.0 + (counts[record.template] as f32).ln() / 2.0);
        record.score = 1.6 * record.relevance.powi(2) + record.score * (0.5 + 0.7 * rarity) + 0.5 * rarity;
        // The first line may be a header, and the last tells how things ended.
        record.score += if at == 0 || at == last { 0.6 } else { 0.0 };
    }
    sort(&mut records);
    discount_repeats(text, passages, &mut records, &counts);
    sort(&mut records);

    let mut order = Vec::with_capacity(records.len());
    for Record { passages: run, .. } in records {
        order.push(run.clone());
        // What to keep of a record that is too long to keep whole.
        if run.len() > 1 {
            let mut inner: Vec<_> = run.clone().collect();
            let edge = |at: usize| (at - run.start).min(run.end - 1 - at);
            inner.sort_by(|left, right| own[*right].total_cmp(&own[*left]).then(edge(*left).cmp(&edge(*right))));
            order.extend(inner.into_iter().map(|at| at..at + 1));
        }
    }
    (order, counts)
}

fn sort(records: &mut [Record]) {
    records.sort_by(|left, right| right.score.total_cmp(&left.score));
}

/// Penalises a record for each better one with its template, and a template one word away from a better one.
fn discount_repeats(text: &str, passages: &[Passage], records: &mut [Record], counts: &[u32]) {
    let mut least_relevance = vec![f32::MAX; counts.len()];
    for record in records.iter() {
        least_relevance[record.template] = least_relevance[record.template].min(record.relevance);
    }
    let (mut shown, mut novelty) = (vec![0.0f32; counts.len()], vec![1.0f32; counts.len()]);
    let mut seen = FxHashSet::default();
    for record in records {
        let (template, before) = (record.template, shown[record.template]);
        if before == 0.0 {
            let line = &text[passages[record.passages.start].span.clone()];
            let new_words = template::words(line).filter(|word| seen.insert(*word)).count();
            let has_trace = record.passages.len() > 1;
            novelty[template] = [0.55, 0.7, 0.9].get(new_words).filter(|_| !has_trace).map_or(1.0, |share| *share);
        }
        shown[template] += 1.0;
        // This line matches the question much better than others with its template.
        let is_singled_out = record.relevance - least_relevance[template] > 0.5;
        let tolerated = match () {
            () if is_singled_out => 8.0,
            () if counts[template] <= RARE => 3.0 + 4.0 * record.relevance,
            () => 0.15,
        };
        record.score *= novelty[template] * tolerated / (tolerated + before);
    }
}
