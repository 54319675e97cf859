//! Extracts the PromQL queries from the dashboards in `deploy/grafana` and from the manual.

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
    /// Returns the query as Grafana would send it, with each variable replaced by its value.
    pub fn with_variables(&self, variables: &[(&str, &str)]) -> String {
        let fill = |text: String, (name, value): &(&str, &str)| text.replace(name, value);
        let text = variables.iter().fold(self.text.clone(), fill);
        assert!(!text.replace("$1", "").contains('$'), "an unknown variable in {text}");
        text
    }
}

/// Returns the queries of a dashboard's panels and variables.
pub fn queries(board: &str) -> Vec<Query> {
    let text = fs::read_to_string(shipped(&format!("grafana/{board}.json"))).unwrap();
    let board: Value = serde_json::from_str(&text).unwrap();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let string = |value: &Value| value.as_str().unwrap().to_owned();
    let mut queries = Vec::new();
    for panel in list(&board["panels"]).iter().filter(|panel| panel["type"] != "row") {
        let targets = list(&panel["targets"]);
        assert!(!targets.is_empty(), "{} has no query", panel["title"]);
        queries.extend(targets.iter().map(|target| Query {
            title: string(&panel["title"]),
            is_range: target["range"] == true,
            text: string(&target["expr"]),
        }));
    }
    for variable in
        list(&board["templating"]["list"]).iter().filter(|variable| variable["type"] == "query")
    {
        let text = variable_query_as_promql(&string(&variable["query"]));
        queries.push(Query { title: string(&variable["name"]), is_range: false, text });
    }
    queries
}

/// Returns the example queries in the manual's page on dashboards.
pub fn manual_queries() -> Vec<Query> {
    let manual = include_str!("../../../docs/operate/dashboards.md");
    let block = manual.split_once("```promql\n").unwrap().1.split_once("```").unwrap().0;
    let query = |part: &str| {
        let (title, text) = part.split_once('\n').unwrap();
        Query { title: title.to_owned(), is_range: false, text: text.to_owned() }
    };
    block.split("\n\n").map(query).collect()
}

/// Translates Grafana's `label_values(...)` or `query_result(...)` to PromQL.
fn variable_query_as_promql(query: &str) -> String {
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
