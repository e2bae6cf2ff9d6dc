//! Modules with one parent must not import each other in a circle. A module's imports include its children's.

use super::imports::Import;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::Write;

type Node<'a> = &'a [String];
/// For each module, the siblings that it imports, and the first place where it does.
type Graph<'a> = BTreeMap<Node<'a>, BTreeMap<Node<'a>, &'a str>>;

pub fn check(imports: &[Import]) -> Vec<String> {
    let mut graph = Graph::new();
    for import in imports {
        if let Some((from, to)) = import.siblings() {
            graph
                .entry(from)
                .or_default()
                .entry(to)
                .or_insert(&import.place);
        }
    }
    let mut reported = BTreeSet::new();
    let mut problems = Vec::new();
    for start in graph.keys() {
        let Some(circle) = shortest_circle(&graph, start) else {
            continue;
        };
        let members: BTreeSet<Node> = circle.iter().copied().collect();
        if reported.insert(members) {
            problems.push(describe(&graph, &circle));
        }
    }
    problems
}

/// A walk that begins and ends at `start`.
fn shortest_circle<'a>(graph: &Graph<'a>, start: Node<'a>) -> Option<Vec<Node<'a>>> {
    let mut seen = BTreeSet::new();
    let mut queue = VecDeque::from([(start, vec![start])]);
    while let Some((end, walk)) = queue.pop_front() {
        let Some(imported) = graph.get(end) else {
            continue;
        };
        for &next in imported.keys() {
            let mut longer = walk.clone();
            longer.push(next);
            if next == start {
                return Some(longer);
            }
            if seen.insert(next) {
                queue.push_back((next, longer));
            }
        }
    }
    None
}

fn describe(graph: &Graph, circle: &[Node]) -> String {
    let names: Vec<_> = circle.iter().map(|module| module.join("::")).collect();
    let mut text = format!("import circle: {}", names.join(" -> "));
    for step in circle.windows(2) {
        write!(text, "\n    {}", graph[step[0]][step[1]]).ok();
    }
    text
}
