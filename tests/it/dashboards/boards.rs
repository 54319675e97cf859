//! The queries in `deploy/grafana`, as Grafana would send them, and those in the manual.

use std::fs;

use serde_json::Value;

use super::servers::shipped;

pub struct Query {
    /// The panel's title, or the variable's name.
    pub title: String,
    pub is_range: bool,
    text: String,
}

impl Query {
    pub fn with(&self, variables: &[(&str, &str)]) -> String {
        let fill = |text: String, (name, value): &(&str, &str)| text.replace(name, value);
        let text = variables.iter().fold(self.text.clone(), fill);
        assert!(!text.replace("$1", "").contains('$'), "an unknown variable in {text}");
        text
    }
}

pub fn queries(board: &str) -> Vec<Query> {
    let text = fs::read_to_string(shipped(&format!("grafana/{board}.json"))).unwrap();
    let board: Value = serde_json::from_str(&text).unwrap();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let words = |value: &Value| value.as_str().unwrap().to_owned();
    let mut all = Vec::new();
    for panel in list(&board["panels"]).iter().filter(|panel| panel["type"] != "row") {
        let targets = list(&panel["targets"]);
        assert!(!targets.is_empty(), "{} has no query", panel["title"]);
        all.extend(targets.iter().map(|target| Query {
            title: words(&panel["title"]),
            is_range: target["range"] == true,
            text: words(&target["expr"]),
        }));
    }
    for variable in list(&board["templating"]["list"]).iter().filter(|it| it["type"] == "query") {
        let text = choices(&words(&variable["query"]));
        all.push(Query { title: words(&variable["name"]), is_range: false, text });
    }
    all
}

pub fn in_the_manual() -> Vec<Query> {
    let manual = include_str!("../../../docs/dashboards.md");
    let block = manual.split_once("```promql\n").unwrap().1.split_once("```").unwrap().0;
    let query = |part: &str| {
        let (title, text) = part.split_once('\n').unwrap();
        Query { title: title.to_owned(), is_range: false, text: text.to_owned() }
    };
    block.split("\n\n").map(query).collect()
}

/// Grafana's two functions for variables, as PromQL.
fn choices(query: &str) -> String {
    let (function, inside) = query.strip_suffix(')').unwrap().split_once('(').unwrap();
    match (function, inside.rsplit_once(", ")) {
        // `unless` drops the series that lack the label.
        ("label_values", Some((series, label))) => {
            format!("{series} unless on ({label}) vector(1)")
        }
        ("query_result", _) => inside.to_owned(),
        _ => panic!("{query}"),
    }
}
