//! Requests for embeddings: the gateway's own, and a caller's that has to be split into batches.

use super::Payload;
use crate::json::{self, Node, Splice};

/// No model's vectors are longer.
const MAX_DIMENSIONS: usize = 16_384;

pub fn request(model: &str, texts: &[String]) -> Payload {
    Payload::scan(serde_json::json!({"model": model, "input": texts, "encoding_format": "float"}).to_string().into())
}

/// The vectors of a reply, in the order of their inputs. `None` unless it has one for each of `count`.
pub fn vectors(reply: &[u8], count: usize) -> Option<Vec<Vec<f32>>> {
    let mut rows: Vec<_> = Node::new(reply).get("data").items().map(|row| row.pick(["index", "embedding"])).collect();
    rows.sort_by_key(|[index, _]| index.u64());
    let vector = |[_, numbers]: &[Node; 2]| {
        serde_json::from_slice::<Vec<f32>>(numbers.raw()).ok().filter(|it| (1..=MAX_DIMENSIONS).contains(&it.len()))
    };
    (rows.len() == count).then(|| rows.iter().map(vector).collect())?
}

/// The inputs of a request that has a list of them. A list of numbers is one input, in tokens.
pub(super) fn inputs(request: &Payload) -> Vec<Node<'_>> {
    let inputs: Vec<_> = request.root().get("input").items().collect();
    if inputs.iter().all(|input| input.is_string() || input.is_array()) { inputs } else { Vec::new() }
}

/// One request for each batch, with its number of inputs. Empty if they all fit in one.
pub fn split(request: &Payload, size: usize, max_batches: usize) -> Vec<(Payload, usize)> {
    let inputs = inputs(request);
    if inputs.len() <= size || inputs.len().div_ceil(size) > max_batches {
        return Vec::new();
    }
    let empty = request.edit(|splice, root| splice.set(root, "input", "[]"));
    let batch = |inputs: &[Node]| {
        (
            empty.edit(|splice, root| splice.set(root, "input", json::array(inputs.iter().map(|it| it.raw())))),
            inputs.len(),
        )
    };
    inputs.chunks(size).map(batch).collect()
}

/// The first reply, with the rows of all in order and their usage summed. `None` unless each input has its row.
pub fn join(replies: &[(impl AsRef<[u8]>, usize)]) -> Option<Vec<u8>> {
    let (mut rows, mut usages) = (Vec::new(), Vec::new());
    for (reply, count) in replies {
        let [data, usage] = Node::new(reply.as_ref()).pick(["data", "usage"]);
        let mut own: Vec<_> = data.items().map(|row| (row.get("index").u64(), row)).collect();
        // Some servers number no row, or every row 0. Their order then stands.
        own.sort_by_key(|(index, _)| *index);
        if own.len() != *count {
            return None;
        }
        for (_, row) in own {
            let mut splice = Splice::new(row.raw());
            splice.set(row, "index", rows.len().to_string());
            rows.push(splice.finish());
        }
        usages.push(usage);
    }
    let first = replies.first()?.0.as_ref();
    let mut splice = Splice::new(first);
    splice.replace(Node::new(first).get("data"), json::array(rows));
    for (name, value) in usages[0].members() {
        let number =
            |usage: &Node| str::from_utf8(usage.get(str::from_utf8(&name).ok()?).raw()).ok()?.parse::<f64>().ok();
        let sum = usages.iter().map(number).sum::<Option<f64>>().filter(|sum| sum.is_finite());
        sum.into_iter().for_each(|sum| splice.replace(value, sum.to_string()));
    }
    Some(splice.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_joined_in_the_order_of_their_inputs_or_not_at_all() {
        let first = r#"{"data":[{"index":1,"e":"b"},{"index":0,"e":"a"}],"usage":{"total_tokens":2}}"#;
        let second = r#"{"data":[{"e":"c"}],"usage":{"total_tokens":1}}"#;
        let joined =
            r#"{"data":[{"index":0,"e":"a"},{"index":1,"e":"b"},{"e":"c","index":2}],"usage":{"total_tokens":3}}"#;
        assert_eq!(join(&[(first, 2), (second, 1)]).unwrap(), joined.as_bytes());
        assert_eq!(join(&[(first, 2), (second, 2)]), None);
    }
}
