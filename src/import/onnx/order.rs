//! The order in which a model's nodes run.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::proto::{Node, ValueInfo};
use crate::base::error::Result;
use crate::io::source::malformed;

const HELP: &str = "the graph is damaged; export it again";

/// Puts each node after those whose outputs it reads, and otherwise keeps the order. ONNX demands sorted nodes, but tools
/// that edit a model append theirs, and other runtimes accept that. `given` names the values that no node makes.
pub(super) fn sorted<'a>(
    nodes: Vec<Node>,
    given: impl Iterator<Item = &'a str>,
    outputs: &[ValueInfo],
) -> Result<Vec<Node>> {
    let mut makers: HashMap<&str, Option<usize>> = HashMap::from([("", None)]);
    for name in given {
        makers.insert(name, None);
    }
    for (index, node) in nodes.iter().enumerate() {
        for name in node.outputs.iter().filter(|name| !name.is_empty()) {
            if makers.insert(name, Some(index)).is_some() {
                return Err(malformed(format!("{} makes {name:.200?} a second time", node.place())));
            }
        }
    }
    if let Some(port) = outputs.iter().find(|port| port.name.is_empty() || !makers.contains_key(&*port.name))
    {
        return Err(malformed(format!("nothing makes the output {:.200?}", port.name)));
    }

    let (mut awaited, mut readers) = (vec![0_usize; nodes.len()], vec![Vec::new(); nodes.len()]);
    for (index, node) in nodes.iter().enumerate() {
        for name in &node.inputs {
            let unmade = || malformed(format!("{} reads {name:.200?}, which nothing makes", node.place()));
            if let Some(maker) = *makers.get(name.as_str()).ok_or_else(|| unmade().with_help(HELP))? {
                awaited[index] += 1;
                readers[maker].push(index);
            }
        }
    }
    let mut ready: BinaryHeap<_> =
        (0..nodes.len()).filter(|&index| awaited[index] == 0).map(Reverse).collect();
    let (mut turns, mut done) = (vec![0; nodes.len()], 0);
    while let Some(Reverse(index)) = ready.pop() {
        (turns[index], done) = (done, done + 1);
        for &reader in &readers[index] {
            awaited[reader] -= 1;
            ready.extend((awaited[reader] == 0).then_some(Reverse(reader)));
        }
    }
    if let Some(stuck) = awaited.iter().position(|&count| count > 0) {
        return Err(
            malformed(format!("{} depends on a cycle of nodes", nodes[stuck].place())).with_help(HELP)
        );
    }
    let mut numbered: Vec<_> = turns.into_iter().zip(nodes).collect();
    numbered.sort_by_key(|(turn, _)| *turn);
    Ok(numbered.into_iter().map(|(_, node)| node).collect())
}
